"""The user's cache folder."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from ....core.storage.atomic import replacing


def cache_root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME")
    return Path(home, "frostline").absolute() if home else user_cache_path("frostline")


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """The cache's folder ``name``. The first caller fills it, whole or not at all; others wait."""
    folder = cache_root() / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{name}.lock")):
            if not folder.is_dir():
                with replacing(folder) as draft:
                    draft.mkdir()
                    make(draft)
    return folder
