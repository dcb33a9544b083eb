"""The one reader of weight files: ours, safetensors, Hugging Face folders and PyTorch pickles."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import InputError, some
from ..storage import store
from ..storage.lazy import all_in_memory, open_safetensors
from ..storage.store import PathLike
from ..storage.stored import Checkpoint
from .legacy_pickle import Stub, load_inert

log = logging.getLogger(__name__)

HUB_FILES = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"]
_SUFFIXES = {".safetensors", ".pt", ".pth", ".ckpt", ".bin"}
_USUAL_KEYS = ["state_dict", "model_state_dict", "model_state", "model", "module", "net", "network", "weights"]
_NOT_WEIGHTS = re.compile(
    r"(^|[_\W])(optim(izers?|s)?(_?[a-z])?|opt|sched(ulers?)?|scaler|rng|random_states?|callbacks|loops|hyper_parameters"
    r"|hparams|metrics|history|loss(es)?)($|[_\W\d])",
    re.IGNORECASE,
)
_MAX_NESTING = 32


def read_weights(path: PathLike) -> dict[str, Tensor]:
    """Name -> CPU tensor, as stored. A run folder stands for its final weights. No pickled code runs."""
    source = store.as_path(path)
    with _reading(source):
        checkpoint = store.find_final(source)
        return all_in_memory(open_weights(source)) if checkpoint is None else Checkpoint.open(checkpoint).weights()


def open_weights(source: Path) -> dict[str, Any]:
    """For a load: as ``read_weights``, but what safetensors holds stays on disk, and modules' own state is there."""
    with _reading(source):
        if (checkpoint := store.find_final(source)) is not None:
            return Checkpoint.open(checkpoint).state_dict()
        return _read_file(_weight_file(source) if source.is_dir() else source)


@contextmanager
def _reading(source: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or source}: {error.strerror or error}.") from None


def safetensors_files(path: Path) -> list[Path]:
    """The safetensors files that ``path`` stands for. Empty if ``read_weights`` must judge it."""
    file = _weight_file(path) if path.is_dir() else path
    is_index = file.name.endswith(".index.json") and file.is_file()
    files = [file.with_name(shard) for shard in dict.fromkeys(shard_homes(file).values())] if is_index else [file]
    return files if all(file.is_file() and _is_safetensors(_head(file)) for file in files) else []


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(64)


def _is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and not head.startswith(b"PK\x03\x04")


def _weight_file(folder: Path) -> Path:
    for name in HUB_FILES:
        if (folder / name).exists():
            return folder / name
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in _SUFFIXES)
    indexes = list(folder.glob("*.index.json"))
    if len(indexes) == 1:
        return indexes[0]
    if len(files) == 1:
        return files[0]
    found = f"several weight files: {some(file.name for file in files)}. Name one" if files else "no weight file"
    raise InputError(f"{folder} holds {found}.")


def _read_file(file: Path, sharded: bool = True) -> dict[str, Tensor]:
    if sharded and file.name.endswith(".index.json"):
        return _read_shards(file)
    head = _head(file)
    if _is_safetensors(head):
        return open_safetensors(file)
    if head.startswith((b"PK\x03\x04", b"\x80")):
        with_stubs = load_inert(file)
        tensors = _find_weights(with_stubs, file)
        if not tensors:
            keys = f" Its keys: {some(map(str, with_stubs), 8)}." if isinstance(with_stubs, dict) else ""
            raise InputError(f"{file} holds no named weights.{keys}")
        return tensors
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the weights. Run 'git lfs pull' in its repository.")
    state = "neither a safetensors nor a PyTorch file" if head else "empty"
    raise InputError(f"{file} is {state}. Copy or download it again.")


def shard_homes(index: Path) -> dict[str, str]:
    try:
        return {str(key): Path(shard).name for key, shard in json.loads(index.read_bytes())["weight_map"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{index} is not a shard index: it needs a 'weight_map' of names to files.") from None


def _read_shards(index: Path) -> dict[str, Tensor]:
    homes = shard_homes(index)
    tensors: dict[str, Tensor] = {}
    for shard in dict.fromkeys(homes.values()):
        tensors |= _read_file(index.with_name(shard), sharded=False)
    if absent := [f"{key} ({shard})" for key, shard in homes.items() if key not in tensors]:
        raise InputError(f"{index} lists tensors that its shards lack: {some(absent)}. Download them again.")
    return tensors


def _find_weights(content: object, file: Path, within: tuple[int, ...] = ()) -> dict[str, Tensor]:
    """The weights in an unpickled value: those under a usual key bare, those beside them prefixed."""
    if not isinstance(content, dict | list | tuple) or id(content) in within or len(within) > _MAX_NESTING:
        return {}
    within = (*within, id(content))
    if not isinstance(content, dict):
        content = {str(place): item for place, item in enumerate(content) if isinstance(item, dict)}
    entries, is_module = _entries(content)
    tensors: dict[str, Tensor] = {}
    main = None
    for key in [] if is_module else _USUAL_KEYS:
        if tensors := _find_weights(entries.get(key), file, within):
            main = key
            break
    for key, value in entries.items():
        if isinstance(value, Stub) and "._rebuild" in value.origin:
            raise InputError(f"{file}: {key} is a sparse, quantised or sharded tensor. Save it as a dense one.")
        is_extra = not is_module and bool(_NOT_WEIGHTS.search(key))
        if isinstance(value, Tensor):
            beside = main is not None and (is_extra or not value.ndim or not value.is_floating_point())
            found = {} if beside else {key: value.detach()}
        elif key == main:
            continue
        elif is_extra:
            found = {}
            if isinstance(value, dict) and any(isinstance(item, Tensor) for item in value.values()):
                log.info("%s: %r is taken for training state, and its tensors are not read.", file, key)
        else:
            found = {f"{key}.{name}": tensor for name, tensor in _find_weights(value, file, within).items()}
        if twice := [name for name in found if name in tensors and not tensors[name].equal(found[name])]:
            raise InputError(f"{file} holds two different tensors named {some(twice)}.")
        tensors |= found
    return tensors


def _entries(content: dict[Any, Any]) -> tuple[dict[str, object], bool]:
    """A mapping's items or, for a pickled ``nn.Module``, its tensors and children; and which it was."""
    state = content.state if isinstance(content, Stub) else None
    if not (isinstance(state, dict) and "_modules" in state):
        return {key: value for key, value in content.items() if isinstance(key, str)}, False
    tables = [state.get(key) for key in ("_parameters", "_buffers", "_modules")]
    unsaved = state.get("_non_persistent_buffers_set")
    unsaved = unsaved if isinstance(unsaved, list | set) else ()
    members = {str(key): value for table in tables if isinstance(table, dict) for key, value in table.items()}
    return {key: value for key, value in members.items() if key not in unsaved}, True
