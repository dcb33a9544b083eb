"""What the names of a dataset's files tell: their split, and whether any is missing."""

import posixpath
import re
from collections.abc import Iterable

from .....core.errors import InputError

_WORDS = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test|testing|eval|evaluation"}
#: As in train-00000-of-00002-5f3a.parquet.
NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)(?:[-.][^/]*)?")


def split_of(name: str) -> str:
    """The split that one folder, file or split of a card is named for, or ""."""
    named = (split for split, words in _WORDS.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()))
    return next(named, "")


def is_plain(name: str) -> bool:
    """True of "test", and not of "test_hard"."""
    return bool(re.fullmatch("|".join(_WORDS.values()), name.lower()))


def set_of(file: str) -> str:
    """What the shards of one set have in common, such as en/train. Any split's name is its last segment."""
    # The hub spreads a large split over train-part0/ and so on, and Spark over year=2024/ and so on.
    *folders, name = (re.sub(r"-part\d+$", "", segment) for segment in file.split("/"))
    folders = [folder.removeprefix("split=") for folder in folders if "=" not in folder.removeprefix("split=")]
    plain = [index for index, folder in enumerate(folders) if is_plain(folder)]
    named = plain or [index for index, folder in enumerate(folders) if split_of(folder)]
    if named and (plain or not split_of(name)):
        return "/".join(folders[: named[-1] + 1])
    return posixpath.join(*folders, numbered[1] if (numbered := NUMBERED.fullmatch(name)) else split_of(name))


def check_complete(dataset: str, files: Iterable[str]) -> None:
    totals: dict[str, list[int]] = {}
    for numbered in filter(None, map(NUMBERED.fullmatch, files)):
        totals.setdefault(numbered[1], []).append(int(numbered[2]))
    for stem, own in totals.items():
        if set(own) != {len(own)}:
            raise InputError(
                f"{dataset} has {len(own)} of the {max(own)} shards of {stem}. "
                "Download the others, or rename these without their -of-N to use only them."
            )
