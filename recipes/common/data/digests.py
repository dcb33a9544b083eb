"""Digests of many files' content, which a large corpus pays for only once."""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ....core.storage.atomic import replacing
from ....core.storage.stored import file_digest
from .cache import cache_root

#: Files are remembered in runs of about this many, so that one changed file does not have all read again.
_RUN = 256
_WORTH_REMEMBERING = 16 << 20
_LENGTH = 32


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def digests_of(paths: Iterable[str]) -> dict[str, str]:
    runs: list[list[str]] = [[]]
    for path in sorted(set(paths)):
        if hashlib.sha256(os.fsencode(path)).digest()[0] % _RUN == 0:  # so a new file moves no other border
            runs.append([])
        runs[-1].append(path)
    with ThreadPoolExecutor(4) as pool:
        return {path: digest for found in pool.map(_of_run, runs) for path, digest in found.items()}


def _of_run(paths: list[str]) -> dict[str, str]:
    """A file cannot be written without a new ctime."""
    statuses = [os.stat(path) for path in paths]
    stamps = [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in zip(paths, statuses, strict=True)]
    memo = cache_root() / "digests" / hashlib.sha256(ascii(stamps).encode()).hexdigest()
    with suppress(OSError, ValueError):
        known = memo.read_text().split()
        if all(len(digest) == _LENGTH for digest in known):
            return dict(zip(paths, known, strict=True))
    found = {path: file_digest(Path(path))[:_LENGTH] for path in paths}
    if sum(status.st_size for status in statuses) >= _WORTH_REMEMBERING:
        with suppress(OSError), replacing(memo, writer=str(os.getpid()), durable=False) as draft:
            draft.write_text("\n".join(found.values()))
    return found
