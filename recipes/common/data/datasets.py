"""A Hugging Face dataset, in a folder or on the hub: its splits, and the shards of each."""

import glob
import json
import logging
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from ....core.errors import InputError, some
from ....core.storage.atomic import replacing
from .cache import cache_root
from .formats.dataset_cards import CARD, Config, read_configs
from .formats.shards import NUMBERED, check_complete, is_plain, set_of, split_of
from .hub_errors import failure_reason

log = logging.getLogger(__name__)

HUB = "hf://"
_SHARDS = (".parquet", ".arrow")
#: What a card may assign to a split.
_TABLES = (*_SHARDS, *(f".{kind}{packed}" for kind in ("csv", "tsv", "jsonl", "json") for packed in ("", ".gz")))
_SETTINGS = re.compile(r"(state|config|dataset_dict|dataset_infos?)\.json")
_BOOKKEEPING = re.compile(rf".*\.md|LICENSE.*|_.*|{_SETTINGS.pattern}")
#: How far above a folder its dataset's card is looked for.
_CARD_LEVELS = 3
#: A set's name, such as en/train -> its files.
Sets = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Dataset:
    #: The path or address as it was given.
    name: str
    sets: Sets
    #: From a file of ``sets`` to its path on disk.
    fetch: Callable[[str], str]

    @property
    def splits(self) -> list[str]:
        """Among them is "" if a set is named for none."""
        return list(dict.fromkeys(map(_split_of_set, self.sets)))

    def has(self, split: str) -> bool:
        return split in self.splits

    def files(self, split: str) -> list[str]:
        name = self._set_for(split)
        files = self.sets[name]
        if not self.name.endswith(_SHARDS):
            check_complete(self.name, files)
        if any(re.search("(^|/)partial-[^/]*/", file) for file in files):
            log.warning("%s: %s is only the first part of that split, as far as the hub converts it.", self.name, name)
        return [self.fetch(file) for file in files]

    def _set_for(self, split: str) -> str:
        way_out = "Add the name of the one that you mean to the path."
        if not (self.has(split) or self.splits in ([""], [split_of(Path(self.name).name)])):
            raise InputError(f"{self.name} has no {split} split, only {some(self.sets, 8)}. {way_out}")
        names = [name for name in self.sets if _split_of_set(name) == split] or list(self.sets)
        if len(set(map(posixpath.dirname, names))) == 1:
            names = [name for name in names if is_plain(posixpath.basename(name))] or names
        if len({tuple(self.sets[name]) for name in names}) > 1:
            raise InputError(f"{self.name} has several sets for {split}: {some(names, 8)}. {way_out}")
        return names[0]


def find_dataset(source: object) -> Dataset | None:
    """None for any other kind of source. The path may end in the name of a configuration or a split."""
    if not isinstance(source, str) or os.path.isfile(source):
        return None
    if source.startswith(HUB):
        return _on_hub(source)
    return _with_card(source) or _without_card(source)


def _split_of_set(name: str) -> str:
    return split_of(posixpath.basename(name))


def _by_file_names(files: Sequence[str], inside: str) -> Sets:
    sets: dict[str, list[str]] = {}
    for file in sorted(file for file in files if file.lower().endswith(_SHARDS)):
        sets.setdefault(set_of(file), []).append(file)
    return _named(sets, inside) or _stored_in(sets, inside)


def _by_card(configs: Sequence[Config], files: Sequence[str], inside: str) -> Sets:
    """Those of the default configuration, unless the path leads to others."""
    tables = sorted(f for f in files if f.lower().endswith(_TABLES) and not _SETTINGS.fullmatch(posixpath.basename(f)))
    default: dict[str, list[str]] = {}
    every: dict[str, list[str]] = {}
    for config in configs:
        for split, own in config.assigned(tables):
            for file in own:
                name = split or posixpath.basename(set_of(file))
                every.setdefault(f"{config.name}/{name}", []).append(file)
                if config.is_default or len(configs) == 1:
                    default.setdefault(name, []).append(file)
    if not inside:
        return default or every
    return _named(every, inside) or _named(default, inside) or _stored_in(default, inside) or _stored_in(every, inside)


def _named(sets: Sets, inside: str) -> Sets:
    """The sets of which ``inside`` is the name, or its first segments."""
    return {name: files for name, files in sets.items() if not inside or f"{name}/".startswith(f"{inside}/")}


def _stored_in(sets: Sets, inside: str) -> Sets:
    """The files in the folder ``inside``, or else those whose names begin so."""
    for ending in ("/", "$|[-.]"):
        fits = re.compile(f"{re.escape(inside)}({ending})").match
        if found := {name: own for name, files in sets.items() if (own := list(filter(fits, files)))}:
            return found
    return {}


def _with_card(source: str) -> Dataset | None:
    path = Path(os.path.abspath(source))
    for folder in [path, *path.parents[:_CARD_LEVELS]]:
        if configs := read_configs(folder / CARD):
            inside = "/".join(path.relative_to(folder).parts)
            root = os.path.normpath(os.path.join(source, os.path.relpath(folder, path)))
            sets = _by_card(configs, _files_under(root), inside)
            return Dataset(source, sets, partial(os.path.join, root)) if sets else None
    return None


def _without_card(source: str) -> Dataset | None:
    root, inside = (source, "") if os.path.isdir(source) else os.path.split(source.rstrip("/"))
    if inside and not any(name.suffix in _SHARDS for name in Path(root).glob(f"*{glob.escape(inside)}*")):
        return None
    files = _files_under(root or ".")
    sets = _by_file_names(files, inside)
    # Among other files a Parquet table may be one manifest of many, unless it is named as a shard.
    names = [posixpath.basename(file) for file in files]
    has_others = any(not (name.lower().endswith(_SHARDS) or _BOOKKEEPING.fullmatch(name)) for name in names)
    is_sharded = any(
        NUMBERED.fullmatch(own[0]) or (own[1:] and _split_of_set(name) and "metadata." not in own[0].lower())
        for name, own in sets.items()
    )
    return Dataset(source, sets, partial(os.path.join, root)) if sets and (is_sharded or not has_others) else None


def _files_under(root: str) -> list[str]:
    found = []
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith((".", "__", "_temporary"))]
        if "state.json" in files and any(name.endswith(_SHARDS) for name in files):
            files = _saved_shards(Path(parent, "state.json"))
        folder = Path(parent).relative_to(root).as_posix()
        found += [f"{folder}/{name}".removeprefix("./") for name in files if name[0] != "."]
    return found


def _saved_shards(state: Path) -> list[str]:
    """Beside those of save_to_disk may lie the caches of later work."""
    try:
        return [Path(entry["filename"]).name for entry in json.loads(state.read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{state} is damaged, so it does not say which files hold the rows. Save it again.") from None


def split_address(address: str) -> tuple[str, str | None, str]:
    """The dataset's name, its revision, and the path inside it."""
    if not (parts := re.fullmatch(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?", address)):
        raise InputError(f"{address} is not written hf://datasets/ORG/NAME, with any @REVISION and /FOLDER after it.")
    return parts[1], parts[2] and unquote(parts[2]), (parts[3] or "").strip("/")


def listed_commit(address: str) -> str | None:
    """The commit at which the dataset was last read."""
    kept = _kept_listing(*split_address(address)[:2])
    return json.loads(kept.read_bytes())["commit"] if kept.is_file() else None


def _on_hub(address: str) -> Dataset:
    from huggingface_hub import hf_hub_download

    name, revision, inside = split_address(address)
    commit, files = _listing(address, name, revision)

    def fetch(file: str) -> str:
        try:
            return str(hf_hub_download(name, file, repo_type="dataset", revision=commit))
        except Exception as error:
            raise InputError(f"{file} of {address} could not be downloaded: {failure_reason(error)}") from None

    configs = read_configs(Path(fetch(CARD))) if CARD in files else []
    if not (sets := _by_card(configs, files, inside) or _by_file_names(files, inside)):
        raise InputError(f"{address} has no Parquet or Arrow file. Fetch it with 'hf download', and give its folder.")
    return Dataset(address, sets, fetch)


def _listing(address: str, name: str, revision: str | None) -> tuple[str, list[str]]:
    """The revision's commit and its files. They are kept, so that what an earlier run has fetched needs no network."""
    from huggingface_hub import HfApi

    kept = _kept_listing(name, revision)
    try:
        commit = str(HfApi().dataset_info(name, revision=revision, expand=["sha"]).sha)
        files = HfApi().list_repo_files(name, repo_type="dataset", revision=commit)
    except Exception as error:  # the client's failures have no common base
        if not kept.is_file():
            raise InputError(f"{address} could not be listed: {failure_reason(error)}") from None
        listing = json.loads(kept.read_bytes())
        return listing["commit"], listing["files"]
    for file in {kept, _kept_listing(name, commit)}:
        with suppress(OSError), replacing(file, writer=str(os.getpid()), durable=False) as draft:
            draft.write_text(json.dumps({"commit": commit, "files": files}))
    return commit, files


def _kept_listing(name: str, revision: str | None) -> Path:
    return cache_root() / "listings" / quote(f"{name}@{revision}.json", safe="")
