"""From an audio path as a manifest has it to the file."""

import logging
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from ....core.errors import InputError, some
from ..audio import SUFFIXES
from .rows import Source, folded

log = logging.getLogger(__name__)

# SpeechBrain's {data_root} and $data_root.
_PLACEHOLDER = re.compile(r"^(\$?\{\w+\}|\$[A-Za-z_]\w*)[/\\]+")


class Locator:
    """All of a manifest's relative paths start from one folder, so a missing clip never finds a namesake."""

    def __init__(self, source: Source, sample: Sequence[str], root: str | None) -> None:
        self._listing = lru_cache(64)(_listing)
        self._found: dict[str, str] = {}
        relative = [written for written in sample if not os.path.isabs(os.path.expanduser(written.strip()))]
        self.base = self._choose(source, list(dict.fromkeys(relative)), root) if relative else str(source.folder)

    def _choose(self, source: Source, sample: Sequence[str], root: str | None) -> str:
        def fullest(folders: Sequence[Path]) -> list[str]:
            """Those that have the most of the sample's files, if any has some."""
            hits = {base: sum(bool(self._under(base, written)) for written in sample) for base in map(str, folders)}
            return [base for base, count in hits.items() if count == max(hits.values()) > 0]

        for given in filter(None, [root, str(source.folder)]):
            if fullest([Path(given)]):
                return given
        home = source.folder.absolute()
        usual = [*(home / name for name in source.subfolders), *home.parents, Path.cwd()]
        best = fullest(usual if source.subfolders else [])
        if not best and any(map(_PLACEHOLDER.match, sample)):
            best = fullest([*sorted(home.glob("*/")), *sorted(home.parent.glob("*/"))])
            if best[1:]:
                raise InputError(f"{sample[0]} could be in {some(best)}. Choose one with data.root.")
        if not best:
            return root or str(source.folder)
        log.info("The audio of the manifest in %s was found under %s.", source.folder, best[0])
        return best[0]

    def find(self, written: str) -> str:
        """The path as it would be, if there is no such file."""
        if written not in self._found:
            self._found[written] = self._under(self.base, written) or os.path.join(self.base, _tidy(written))
        return self._found[written]

    def _under(self, base: str, written: str) -> str | None:
        # Backslashes and stray spaces count only if the file has them.
        if os.path.isfile(path := os.path.join(base, written)):
            return path
        if os.path.isfile(path := os.path.join(base, _tidy(written))):
            return path
        return self._alike(os.path.normpath(path), is_file=True)

    def _alike(self, path: str, is_file: bool) -> str | None:
        """The one file that differs only as names do between systems: in case, in accents' encoding, or by a suffix."""
        parent, name = os.path.split(path)
        if name and (folder := parent if os.path.isdir(parent or ".") else self._alike(parent, False)) is not None:
            if not is_file or not os.path.isfile(os.path.join(folder, name)):
                name = self._listing(folder or ".").get(folded(name), "")
            return os.path.join(folder, name) if name else None
        return None


def _tidy(written: str) -> str:
    return os.path.expanduser(_PLACEHOLDER.sub("", written.strip()).replace("\\", "/"))


def _listing(folder: str) -> dict[str, str]:
    """Folded name -> the real one, or "" where several fold alike."""
    try:
        names = os.listdir(folder)
    except (OSError, ValueError):
        return {}
    found: dict[str, str] = {}
    for name in names:
        stem, suffix = os.path.splitext(key := folded(name))
        for spelling in (key, stem) if suffix in SUFFIXES else (key,):
            found[spelling] = "" if spelling in found else name
    return found
