"""Settings of glibc's allocator, which trade memory for about a tenth of a small step on a CPU."""

import ctypes
import os
import platform

_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """By default each step hands its large tensors back to the system, and the next faults every page in again."""
    _set({_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 512 << 20})


def return_freed_memory() -> None:
    """Otherwise the heap keeps the room of tensors that shards have replaced, and grows with each new batch shape."""
    _set({_MMAP_THRESHOLD: 1 << 20, _TRIM_THRESHOLD: 1 << 20})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith(("MALLOC_", "GLIBC_TUN")) for name in os.environ):
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
