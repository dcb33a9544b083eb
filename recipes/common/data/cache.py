"""The user's cache folder."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def cache_root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME")
    return Path(home, "frostline").absolute() if home else user_cache_path("frostline")


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """The cache's folder ``name``. The first caller fills it, whole or not at all; others wait."""
    root = cache_root()
    folder, draft = root / name, root / f".{name}.partial"
    if not folder.is_dir():
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    make(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    return folder
