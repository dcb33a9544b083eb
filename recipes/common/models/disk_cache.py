"""A folder of entries under a size limit, which any number of jobs may fill, read and be killed over."""

import logging
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ....core.storage.atomic import replacing

log = logging.getLogger(__name__)

# The cache must never be why a checkpoint finds the disk full.
_LEAVE_FREE = 2 << 30
_BLOCK = 4096
_ABANDONED_SECONDS = 3600
#: File times lag by up to so many seconds.
_CLOCK_TICK = 0.02


class DiskCache:
    """An entry is its content and a CRC-32 of key and content, written under another name and renamed.

    When the folder is full, the entries that were last used before this job began make room, oldest first.
    Those used since then stay, because an epoch would want the least recent one next.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit
        self._has_warned = False
        self._began = time.time() - _CLOCK_TICK
        self.is_writable = True

    def claim(self) -> None:
        """From now on, what this job has used so far may make room too."""
        self._began = time.time()
        time.sleep(_CLOCK_TICK)
        self.is_writable = True

    def read(self, key: str) -> memoryview | None:
        file = self._file(key)
        try:
            with open(file, "rb", buffering=0) as stream:
                data = memoryview(bytearray(os.fstat(stream.fileno()).st_size))
                stream.readinto(data)
        except OSError:
            return None
        if data[-4:] != _check(key, [data[:-4]]):
            return None
        with suppress(OSError):
            os.utime(file)
        return data[:-4]

    def write(self, key: str, *parts: bytes | memoryview) -> None:
        if not self.is_writable:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                self._reserve(_on_disk(sum(map(len, parts)) + 4))
            writer = secrets.token_hex(8)
            with replacing(self._file(key), writer=writer, durable=False) as draft, draft.open("wb") as out:
                out.writelines([*parts, _check(key, parts)])
        except OSError as error:
            self.is_writable = False
            if not self._has_warned:
                log.warning("Nothing more goes into the cache in %s: %s. The run goes on.", self.folder, error.strerror)
            self._has_warned = True

    def _file(self, key: str) -> Path:
        return self.folder / "entries" / key[:2] / key

    def _reserve(self, size: int) -> None:
        """The count comes before the entry, so a kill can only leave it too high, and then it is redone."""
        tally = self.folder / "bytes"
        try:
            used = int(tally.read_text())
        except (FileNotFoundError, ValueError):
            used = self.limit
        if used + size > self.limit:
            used = self._evict(self.limit * 9 // 10 - size)
        fault = None
        if used + size > self.limit:
            fault = "it has reached cache.max_gb"
        elif shutil.disk_usage(self.folder).free < size + _LEAVE_FREE:
            fault = "the disk is nearly full"
        tally.touch()
        with tally.open("r+b") as stream:  # truncating would make some disks sync
            stream.write(b"%020d" % (used if fault else used + size))
        if fault:
            raise OSError(0, fault)

    def _evict(self, target: int) -> int:
        entries = []
        for file in self.folder.glob("entries/??/*"):
            with suppress(FileNotFoundError):
                status = file.stat()
                entries.append((status.st_mtime, _on_disk(status.st_size), file))
        used = sum(size for _, size, _ in entries)
        for last_use, size, file in sorted(entries):
            is_draft = file.suffix == ".partial"
            is_abandoned = is_draft and last_use < self._began - _ABANDONED_SECONDS
            if is_abandoned or (used > target and last_use < self._began and not is_draft):
                file.unlink(missing_ok=True)
                used -= size
        return used


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _check(key: str, parts: Sequence[bytes | memoryview]) -> bytes:
    value = zlib.crc32(key.encode())
    for part in parts:
        value = zlib.crc32(part, value)
    return value.to_bytes(4, "little")
