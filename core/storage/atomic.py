"""The one way in which a file or a folder is written: whole, or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(target: Path, *, writer: str = "", durable: bool = True) -> Iterator[Path]:
    """Yields a free path. The file or folder that the block makes there then becomes ``target``.

    ``writer`` keeps apart several who may write at once. ``durable`` waits until the disk has it.
    """
    draft = draft_of(target, writer)
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        _remove(draft)
        yield draft
        if durable:
            sync(draft)
        if draft.is_dir() and target.is_dir():
            _remove(displaced(target))
            target.rename(displaced(target))
        draft.replace(target)
        if durable and target.is_dir():
            sync(target.parent)
        _remove(displaced(target))
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(target)
        raise
    finally:
        _remove(draft)


def draft_of(target: Path, writer: str = "") -> Path:
    return target.with_name(f".{target.name}{writer}.partial")


def displaced(folder: Path) -> Path:
    """Where a folder waits while a new one takes its name."""
    return folder.with_name(f".{folder.name}.previous")


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems cannot sync a folder.
        if not (path.is_dir() and error.errno in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)):
            raise
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
