"""Digests and other facts of many files, which a large corpus pays for only once."""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....core.storage.atomic import replacing
from ....core.storage.stored import file_digest
from ..cli.console import progress
from .cache import cache_root

#: Files are remembered in runs of about this many, so that one changed file does not have all read again.
_RUN = 256
#: File times are coarse, so a file that is any younger could change again and keep them.
SETTLED_SECONDS = 2
DIGEST_LENGTH = 32


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def digests_of(paths: Iterable[str]) -> dict[str, str]:
    return remembered(paths, lambda path: file_digest(Path(path))[:DIGEST_LENGTH], "sha256", "hashing files")


def remembered(paths: Iterable[str], find: Callable[[str], Any], kind: str, label: str) -> dict[str, Any]:
    """Path -> what ``find`` gives for it, as JSON keeps that. ``kind`` must change whenever ``find`` does."""
    runs: list[list[str]] = [[]]
    for path in sorted(set(paths)):
        if zlib.crc32(path.encode(errors="replace")) % _RUN == 0:  # so a new file moves no other border
            runs.append([])
        runs[-1].append(path)
    found: dict[str, Any] = {}
    unknown = []
    with progress(label, sum(map(len, runs))) as update, ThreadPoolExecutor(4) as pool:
        for run in filter(None, runs):
            stamps = list(map(_stamp, run))
            memo = cache_root() / "files" / digest_of(kind, run, stamps)
            try:
                found.update(zip(run, json.loads(zlib.decompress(memo.read_bytes())), strict=True))
            except (OSError, ValueError, zlib.error):
                is_settled = max(changed for changed, *_ in stamps) < time.time_ns() - SETTLED_SECONDS * 1e9
                unknown.append((run, memo if is_settled else None))
            update(len(found), "")
        for own in pool.map(lambda task: _find_and_store(find, *task), unknown):
            found |= own
            update(len(found), "")
    return found


def _stamp(path: str) -> tuple[int, ...]:
    """A file cannot be written without a new ctime."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return (0,)
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size


def _find_and_store(find: Callable[[str], Any], paths: list[str], memo: Path | None) -> dict[str, Any]:
    found = list(map(find, paths))
    if memo:
        with suppress(OSError), replacing(memo, writer=str(os.getpid()), durable=False) as draft:
            draft.write_bytes(zlib.compress(json.dumps(found).encode(), 1))  # for its checksum
    return dict(zip(paths, found, strict=True))
