"""A Hugging Face dataset, in a folder or on the hub: its splits, and the shards of each."""

import json
import logging
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from ....core.errors import InputError, some
from ....core.storage.atomic import replacing
from .cache import cache_root
from .hub_errors import failure_reason

log = logging.getLogger(__name__)

HUB = "hf://"
_SHARDS = (".parquet", ".arrow")
_WORDS = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test|testing|eval"}
_SHARD_NUMBER = re.compile(r"-\d{5}-of-\d{5}(-[0-9a-f]+)?")
_BOOKKEEPING = re.compile(r".*\.md|LICENSE.*|(state|dataset_dict|dataset_infos?)\.json")


@dataclass(frozen=True)
class Dataset:
    name: str
    #: Relative to ``name``.
    shards: Sequence[str]
    fetch: Callable[[str], str]

    def has(self, split: str) -> bool:
        return split in map(_split_of, self.shards)

    def files(self, split: str) -> list[str]:
        return [self.fetch(shard) for shard in self.shards_of(split)]

    def shards_of(self, split: str) -> list[str]:
        """A dataset of just one split gives that, whatever is asked for."""
        found = dict.fromkeys(map(_split_of, self.shards))
        if split not in found and len(found) > 1:
            raise InputError(
                f"{self.name} has no {split} split, only {some(filter(None, found))}. Name its file or folder."
            )
        if split not in found and (other := next(iter(found))):
            log.warning("%s has only a %s split, which stands in for %s.", self.name, other, split)
        shards = [shard for shard in self.shards if _split_of(shard) == split or split not in found]
        if len(kinds := dict.fromkeys(map(_without_number, shards))) > 1:
            raise InputError(
                f"{self.name} has several sets for {split}: {some(kinds, 8)}. Add one's folder to the path."
            )
        _check_complete(self.name, shards)
        return shards


def find_dataset(source: object) -> Dataset | None:
    """None for any other kind of source."""
    if isinstance(source, str) and source.startswith(HUB):
        return _on_hub(source)
    if not (isinstance(source, str) and os.path.isdir(source)):
        return None
    shards = []
    is_marked = has_others = False
    for parent, folders, files in os.walk(source):
        folders[:] = [name for name in folders if name[0] != "."]
        own = [name for name in files if name.lower().endswith(_SHARDS) and name[0] != "."]
        has_others |= any(name not in own and name[0] != "." and not _BOOKKEEPING.fullmatch(name) for name in files)
        is_marked |= any(map(_SHARD_NUMBER.search, own))
        own = _saved_shards(Path(parent, "state.json")) if own and "state.json" in files else own
        shards += [Path(parent, name).relative_to(source).as_posix() for name in own]
    if not shards or (has_others and not is_marked):
        return None
    return Dataset(source, sorted(shards), lambda shard: os.path.join(source, shard))


def _saved_shards(state: Path) -> list[str]:
    """Beside those of save_to_disk may lie the caches of later work."""
    try:
        return [Path(entry["filename"]).name for entry in json.loads(state.read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{state} is damaged, so it does not say which files hold the rows. Save it again.") from None


def _split_of(shard: str) -> str:
    for segment in reversed(shard.lower().split("/")):
        for split, words in _WORDS.items():
            if re.search(rf"(?<![a-z])({words})(?![a-z])", segment):
                return split
    return ""


def _without_number(shard: str) -> str:
    return re.sub(r"[-_/]?\d*\.\w+$", "", _SHARD_NUMBER.sub("", shard))


def _check_complete(name: str, shards: Sequence[str]) -> None:
    totals = {int(found[1]) for shard in shards if (found := re.search(r"-of-(\d{5})", shard))}
    if totals and totals != {len(shards)}:
        raise InputError(
            f"{name} has {len(shards)} of the {max(totals)} shards of {_without_number(shards[0])}. "
            "Download the others, or rename these without their -of-N to use only them."
        )


def _on_hub(address: str) -> Dataset:
    from huggingface_hub import hf_hub_download

    if not (parts := re.fullmatch(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?", address)):
        raise InputError(f"{address} is not written hf://datasets/ORG/NAME, with any @REVISION and /FOLDER after it.")
    name, revision, inside = parts[1], parts[2] and unquote(parts[2]), (parts[3] or "").strip("/")
    files = _listing(address, name, revision)
    is_folder = any(file.startswith(f"{inside}/") for file in files)
    is_inside = re.compile(re.escape(inside) + ("/" if is_folder else "($|[-.])" if inside else "")).match
    if not (shards := sorted(file for file in files if file.endswith(_SHARDS) and is_inside(file))):
        raise InputError(f"{address} has no Parquet or Arrow file. Fetch it with 'hf download', and give its folder.")

    def fetch(shard: str) -> str:
        try:
            return str(hf_hub_download(name, shard, repo_type="dataset", revision=revision))
        except Exception as error:
            raise InputError(f"{shard} of {address} could not be downloaded: {failure_reason(error)}") from None

    return Dataset(address, shards, fetch)


def _listing(address: str, name: str, revision: str | None) -> list[str]:
    """It is kept, so that what an earlier run has fetched needs no network."""
    from huggingface_hub import HfApi

    kept = cache_root() / "listings" / quote(f"{name}@{revision}", safe="")
    try:
        files = HfApi().list_repo_files(name, repo_type="dataset", revision=revision)
    except Exception as error:  # the client's failures have no common base
        if not kept.is_file():
            raise InputError(f"{address} could not be listed: {failure_reason(error)}") from None
        return list(json.loads(kept.read_bytes()))
    with suppress(OSError), replacing(kept, writer=str(os.getpid()), durable=False) as draft:
        draft.write_text(json.dumps(files))
    return files
