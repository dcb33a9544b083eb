"""Writing and removing checkpoint folders, so that no kill or full disk costs a finished one."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from ..errors import InputError
from . import store
from .atomic import draft_of, replacing, sync
from .stored import FORMAT, Checkpoint, Contents, file_digest, meta_checksum

Writer = Callable[[Path], object]
# These seldom change between saves, so they are linked from a neighbouring checkpoint if it has them.
_SHARED = (store.FROZEN, store.PARKED)


def write_safetensors(file: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write and sync a file that has the permissions of any other new file."""
    separate = {}
    seen = set()
    for name, tensor in tensors.items():
        if tensor.layout != torch.strided:
            raise InputError(f"Cannot save {name}: it is sparse, and safetensors holds only dense tensors.")
        if tensor.is_quantized or tensor.dtype in (torch.complex32, torch.complex128):
            raise InputError(f"Cannot save {name}: safetensors has no {tensor.dtype}. Give the tensor another type.")
        tensor = _flat_on_cpu(tensor)
        memory = tensor.untyped_storage()
        is_view = memory.data_ptr() in seen or memory.nbytes() != tensor.nbytes
        separate[name] = tensor.clone() if is_view else tensor
        seen.add(memory.data_ptr())
    file.touch()
    mode = file.stat().st_mode
    try:
        save_file(separate, file, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    file.chmod(mode)
    sync(file)


def _flat_on_cpu(tensor: Tensor) -> Tensor:
    """With its values in memory as they read: torch keeps a conjugation or a negation as a flag."""
    return tensor.detach().to("cpu").resolve_conj().resolve_neg().contiguous()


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
    # Side by side, one file is hashed while another waits for the disk. From a GPU each needs a copy, so in turn.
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
    content = content_digest(tensors) if file.name in _SHARED else None
    if content is not None and (record := _link_from_neighbour(file, content)) is not None:
        return record
    write_safetensors(file, tensors)
    return _record(file) | ({} if content is None else {"content": content})


def _write_bytes(file: Path, content: bytes) -> dict[str, Any]:
    file.write_bytes(content)
    sync(file)
    return _record(file)


def _record(file: Path) -> dict[str, Any]:
    return {"bytes": file.stat().st_size, "sha256": file_digest(file)}


def content_digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        digest.update(_flat_on_cpu(tensor).reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _link_from_neighbour(file: Path, content: str) -> dict[str, Any] | None:
    parent = file.parent.parent
    for other in sorted([*parent.glob(f"*/{file.name}"), *parent.glob(f"checkpoints/*/{file.name}")], reverse=True):
        # A damaged neighbour, or a disk without hard links, only means that the file is written anew.
        with suppress(InputError, OSError):
            neighbour = Checkpoint.open(other.parent)
            record = dict(neighbour.files.get(file.name, {}))
            if record.get("content") == content:
                os.link(neighbour.file(file.name), file)
                return record
    return None
