"""The commits of a run's hub datasets, so that a later job on that run reads the same rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ....core.storage.store import ORIGIN
from ..config.saved import SourceRun
from ..schema import SPLITS, DataConfig
from .datasets import HUB, listed_commit, split_address
from .sources import by_name

DataT = TypeVar("DataT", bound=DataConfig)


def dataset_commits(data: DataConfig) -> dict[str, str]:
    """Each hub dataset that the job has just read, as NAME@REVISION -> its commit."""
    given = filter(None, (getattr(data, split) for split in SPLITS))
    addresses = [source for sources in given for _, source in by_name(sources, True) if str(source).startswith(HUB)]
    return {_key(address): commit for address in addresses if (commit := listed_commit(address))}


def at_stored_commits(data: DataT, run: SourceRun | None) -> DataT:
    """With each hub dataset at the commit that ``run`` read. A job that takes only its weights reads the newest."""
    commits = (run.checkpoint.record(ORIGIN) or {}).get("datasets") if run and run.continued else None
    return replace(data, **{split: _pinned(getattr(data, split), commits) for split in SPLITS}) if commits else data


def _pinned(source: Any, commits: Mapping[str, str]) -> Any:
    if isinstance(source, Mapping):
        return {name: _pinned(own, commits) for name, own in source.items()}
    if isinstance(source, list):
        return [_pinned(own, commits) for own in source]
    if not (str(source).startswith(HUB) and _key(source) in commits):
        return source
    name, _, inside = split_address(source)
    return f"{HUB}datasets/{name}@{commits[_key(source)]}/{inside}".rstrip("/")


def _key(address: str) -> str:
    name, revision, _ = split_address(address)
    return f"{name}@{revision or 'main'}"
