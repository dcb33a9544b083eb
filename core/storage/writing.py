"""Writing and removing checkpoint folders, so that no kill or full disk costs a finished one."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..freezing.half_precision import exact
from . import store
from .atomic import draft_of, replacing, sync
from .blocks import CODES, lay_out
from .digests import bytes_of, digest_as
from .stored import FORMAT, Checkpoint, Contents, file_digest, meta_checksum, note_intact

Writer = Callable[[Path], object]
# These seldom change between saves, so they are linked from a neighbouring checkpoint if it has them.
_SHARED = (store.FROZEN, store.PARKED)


def write_safetensors(file: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write and sync a file. Only one tensor at a time is copied from a GPU."""
    _check_storable(tensors)
    with file.open("wb") as stream:
        stream.writelines(_serialized(tensors))
    sync(file)


def _check_storable(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.layout != torch.strided:
            raise InputError(f"Cannot save {name}: it is sparse, and safetensors holds only dense tensors.")
        if tensor.dtype not in CODES:
            raise InputError(f"Cannot save {name}: safetensors has no {tensor.dtype}. Give the tensor another type.")


def _serialized(tensors: Mapping[str, Tensor]) -> Iterator[bytes | memoryview]:
    tensors = {name: exact(tensor) for name, tensor in sorted(tensors.items())}
    header, offsets = lay_out(tensors, {})
    yield header
    yield from (bytes_of(tensors[name]) for name in offsets)


def write_checkpoint(
    folder: Path, contents: Contents, tensors: Mapping[str, Mapping[str, Tensor] | Writer], files: Mapping[str, bytes]
) -> None:
    """``tensors`` and ``files`` are by file name."""
    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _one_writer(folder.parent), replacing(folder) as draft:
            others = _other_entries(folder)
            draft.mkdir()
            records = _write_tensor_files(draft, tensors)
            records |= {name: _write_bytes(draft / name, content) for name, content in files.items()}
            meta = {"format": FORMAT, **vars(contents), "files": records}
            if not contents.inputs:
                del meta["inputs"]
            _write_bytes(draft / store.META, json.dumps(meta | {"checksum": meta_checksum(meta)}).encode())
            for entry in others:
                if entry.name not in records:
                    copy = shutil.copytree if entry.is_dir() else shutil.copy2
                    copy(entry, draft / entry.name)
    except OSError as error:
        message = f"Could not save {folder}: {error.strerror or error}. Earlier checkpoints are intact."
        raise OSError(error.errno, message) from None


def _write_tensor_files(draft: Path, tensors: Mapping[str, Mapping[str, Tensor] | Writer]) -> dict[str, Any]:
    # Side by side, one file is hashed while another waits for the disk. A GPU is read on the caller's stream alone.
    on_cpu = all(not callable(content) and all(t.is_cpu for t in content.values()) for content in tensors.values())
    with ThreadPoolExecutor(3) as pool:
        each = pool.map if on_cpu else map
        records = each(_write_tensors, [draft / name for name in tensors], tensors.values())
        return dict(zip(tensors, records, strict=True))


def _other_entries(folder: Path) -> list[Path]:
    """What the user has put into a checkpoint that is about to be replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return []
    try:
        ours = {store.META, *Checkpoint.open(folder).files}
    except (InputError, OSError):
        raise InputError(f"{folder} exists and is not a checkpoint, or is damaged. Save to a new folder.") from None
    return [entry for entry in folder.iterdir() if entry.name not in ours]


@contextmanager
def _one_writer(parent: Path) -> Iterator[None]:
    """Take turns, as when every rank of a user's loop saves. Not all systems can lock a folder."""
    with ExitStack() as held:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(parent, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def remove_checkpoint(folder: Path) -> None:
    """Rename, then delete: a kill must not leave half a checkpoint under a real name."""
    shutil.rmtree(draft_of(folder), ignore_errors=True)
    shutil.rmtree(folder.rename(draft_of(folder)))


def remove_drafts(parent: Path) -> None:
    for draft in parent.glob(".step-*.partial"):
        shutil.rmtree(draft, ignore_errors=True)


def _write_tensors(file: Path, tensors: Mapping[str, Tensor] | Writer) -> dict[str, Any]:
    if callable(tensors):
        tensors(file)
        sync(file)
        return _record(file)
    if file.name not in _SHARED:
        write_safetensors(file, tensors)
        return _record(file)
    _check_storable(tensors)
    digest = digest_as(_serialized, tensors)
    if not _link_from_neighbour(file, digest):
        write_safetensors(file, tensors)
    return _record(file, digest)


def _write_bytes(file: Path, content: bytes) -> dict[str, Any]:
    file.write_bytes(content)
    sync(file)
    return _record(file)


def _record(file: Path, digest: str = "") -> dict[str, Any]:
    digest = digest or file_digest(file)
    note_intact(file, digest)
    return {"bytes": file.stat().st_size, "sha256": digest}


def _link_from_neighbour(file: Path, digest: str) -> bool:
    parent = file.parent.parent
    for other in sorted([*parent.glob(f"*/{file.name}"), *parent.glob(f"checkpoints/*/{file.name}")], reverse=True):
        # A damaged neighbour, or a disk without hard links, only means that the file is written anew.
        with suppress(InputError, OSError):
            neighbour = Checkpoint.open(other.parent)
            if neighbour.files.get(file.name, {}).get("sha256") == digest:
                os.link(neighbour.file(file.name), file)
                return True
    return False
