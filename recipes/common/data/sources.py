"""What to read for each split: one source, or several by name."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ....core.errors import InputError, located
from ..schema import SPLITS, DataConfig
from .datasets import HUB, find_dataset


@dataclass(frozen=True)
class Part:
    split: str
    #: Empty for a source that has none.
    name: str
    #: What the task's reader is given, in turn.
    pieces: list[Any]
    #: For a part of ``train``: a validation set is to be taken out of it.
    is_cut: bool = False
    #: True for a split that was found beside a dataset's ``train``, and not asked for.
    is_found: bool = False

    @property
    def key(self) -> str:
        return f"data.{self.split}.{self.name}" if self.name else f"data.{self.split}"


def uses_demo(data: DataConfig, splits: Collection[str]) -> bool:
    return data.train is None and any(getattr(data, split) is None for split in splits)


def by_name(given: object, pools_lists: bool) -> list[tuple[str, Any]]:
    """``pools_lists`` takes a list as several sources. Otherwise it is one, as two line-aligned files are."""
    named = given if isinstance(given, Mapping) else {"": given}
    if not named or (named is given and not all(re.fullmatch(r"[\w-]+", str(name)) for name in named)):
        raise InputError(f"Named sources are written {{calls:PATH,general:PATH}}, with plain names; not {given!r}.")
    pooled = {str(name): own if pools_lists and isinstance(own, list) and own else [own] for name, own in named.items()}
    return [(name, source) for name, sources in pooled.items() for source in sources]


def check_paths(data: DataConfig, splits: Collection[str]) -> None:
    """Before anything slow is imported."""
    for split in splits:
        with located(f"data.{split}"):
            for _, path in [] if (given := getattr(data, split)) is None else by_name(given, pools_lists=True):
                if not (isinstance(path, str) and (path.startswith(HUB) or os.path.exists(path) or find_dataset(path))):
                    raise InputError(f"{path} does not exist.")


def find_parts(
    data: DataConfig, splits: Collection[str], demo: Callable[[], Mapping[str, Any]], pools_lists: bool = True
) -> list[Part]:
    """For a job that needs ``splits``. Without data.valid, that may take in data.train."""
    given = {split: source for split in SPLITS if (source := getattr(data, split)) is not None}
    known = {**demo(), **given} if uses_demo(data, splits) else given
    dataset_of = cache(find_dataset)
    lacks_valid = "valid" in splits and "valid" not in known

    def has_own(source: object, split: str) -> bool:
        dataset = dataset_of(str(source))
        return bool(dataset and dataset.has("train") and dataset.has(split))

    parts: dict[object, Part] = {}
    for split in (split for split in SPLITS if split in splits or (split == "train" and lacks_valid)):
        is_found = split not in known
        with located(f"data.{split}"):
            for name, source in by_name(known.get(split, known.get("train")), pools_lists):
                is_cut = split == "train" and lacks_valid and not has_own(source, "valid")
                if source is not None and (has_own(source, split) if is_found else split in splits or is_cut):
                    # A list is one part, so that a validation set is taken from all of it at once.
                    part = parts.setdefault((split, name, is_cut), Part(split, name, [], is_cut, is_found))
                    dataset = dataset_of(source) if isinstance(source, str) else None
                    part.pieces.extend(dataset.files(split) if dataset else [source])
    return list(parts.values())


def describe_source(given: object, show: Callable[[str], str] = str) -> str:
    named = by_name(given, pools_lists=True)
    return ", ".join(f"{name}: {show(str(source))}" if name else show(str(source)) for name, source in named)
