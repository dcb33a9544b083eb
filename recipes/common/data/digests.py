"""Digests and other facts of many files, which a large corpus pays for only once."""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

from ....core.storage.atomic import replacing
from ..cli.console import progress
from .cache import cache_root

#: Files are remembered in runs of about this many, so that one changed file does not have all read again.
_RUN = 256
#: File times are coarse, so a file that is any younger could change again and keep them.
SETTLED_SECONDS = 2
#: In bytes. On smaller files, threads only contend for the GIL.
_LARGE_FILE = 1 << 20
_LENGTH = 32


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def digests_of(paths: Iterable[str]) -> dict[str, str]:
    copies = f"{copies_folder()}{os.sep}"

    def digest(path: str) -> str:
        return Path(path).parent.name if path.startswith(copies) else digest_of_file(path)

    return remembered(paths, digest, "sha256", "hashing files")


def copies_folder() -> Path:
    """For files that were inside a table."""
    return cache_root() / "audio"


def folder_of_copy(content: bytes) -> Path:
    """Named by the digest, which is then known even if the copy is never written."""
    digest = hashlib.sha256(content).hexdigest()[:_LENGTH]
    return copies_folder() / digest[:2] / digest


def remembered(paths: Iterable[str], find: Callable[[str], Any], kind: str, label: str) -> dict[str, Any]:
    """Path -> what ``find`` gives for it, as JSON keeps that. ``kind`` must change whenever ``find`` does."""
    runs: list[list[str]] = [[]]
    for path in sorted(set(paths)):
        if zlib.crc32(path.encode(errors="replace")) % _RUN == 0:  # so a new file moves no other border
            runs.append([])
        runs[-1].append(path)
    found: dict[str, Any] = {}
    with progress(label, sum(map(len, runs))) as update, ThreadPoolExecutor(4) as pool:
        for run in filter(None, runs):
            changed, modified, sizes = zip(*map(_stamp, run), strict=True)
            memo = cache_root() / "files" / digest_of(kind, run, changed, modified, sizes)
            try:
                found.update(zip(run, json.loads(zlib.decompress(memo.read_bytes())), strict=True))
            except (OSError, ValueError, zlib.error):
                is_settled = max(changed) < time.time_ns() - SETTLED_SECONDS * 1e9
                _read_ahead(compress(run, sizes))
                mapped = pool.map(find, run) if sum(sizes) > _LARGE_FILE * len(run) else map(find, run)
                for path, value in zip(run, mapped, strict=True):
                    found[path] = value
                    update(len(found), "")
                if is_settled:
                    _store(memo, [found[path] for path in run])
    return found


def digest_of_file(path: str) -> str:
    """hashlib.file_digest would clear a buffer several times as large as a clip."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as stream:
        while block := stream.read(1 << 16):
            digest.update(block)
    return digest.hexdigest()[:_LENGTH]


def _stamp(path: str) -> tuple[int, int, int]:
    """A file cannot be written without a new ctime."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 0, 0, 0
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size


def _read_ahead(paths: Iterable[str]) -> None:
    """Asks the system for their beginnings at once, so that no read waits for the disk alone."""
    for path in paths if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError), open(path, "rb", buffering=0) as stream:
            os.posix_fadvise(stream.fileno(), 0, _LARGE_FILE, os.POSIX_FADV_WILLNEED)


def _store(memo: Path, values: list[Any]) -> None:
    with suppress(OSError), replacing(memo, writer=str(os.getpid()), durable=False) as draft:
        draft.write_bytes(zlib.compress(json.dumps(values).encode(), 1))  # for its checksum
