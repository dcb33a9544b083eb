"""Reading checkpoint folders of format 1, and finding them. docs/checkpoint-format.md has the format."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

PathLike = str | os.PathLike[str]
FORMAT = 1
META = "meta.json"
WEIGHTS, FROZEN = "weights.safetensors", "frozen.safetensors"
MOMENTS, PARKED, STATE = "optimizer.safetensors", "parked.safetensors", "state.safetensors"
AVERAGE = "average.safetensors"
RESERVED = frozenset({META, WEIGHTS, FROZEN, MOMENTS, PARKED, STATE, AVERAGE})
#: Side files that ``merge`` compares between its inputs.
TOKENIZER, ORIGIN = "tokenizer.json", "origin.json"


class DamagedError(InputError):
    """A checkpoint's files are not what was written."""


def expanded(path: PathLike) -> Path:
    """Unlike Path.expanduser, this takes a name such as ~$notes.xlsx as it is."""
    return Path(os.path.expanduser(path))


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"Expected the path of a file or folder, not {path!r:.80}.")
    return expanded(path)


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def meta_checksum(meta: Mapping[str, Any]) -> str:
    content = {key: value for key, value in meta.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def read_safetensors(file: Path) -> "dict[str, Tensor]":
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        # Mapped tensors would change, or crash the process, if the file were overwritten later.
        return load_file(file, backend="pread")
    except SafetensorError as error:
        raise InputError(f"{file} is damaged or cut short ({error}). Copy or download it again.") from None


class Stored:
    """A checkpoint on disk. Each file is checked against its digest before it is used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._verified: set[str] = set()
        try:
            meta = json.loads((folder / META).read_bytes())
        except FileNotFoundError:
            raise self._damaged(META, "is missing") from None
        except (ValueError, RecursionError):
            raise self._damaged(META, "is not valid JSON") from None
        version = meta.get("format") if isinstance(meta, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{folder} has format {version}, and this Frostline reads format {FORMAT}. Upgrade it.")
        if version != FORMAT or meta.get("checksum") != meta_checksum(meta):
            raise self._damaged(META, "was altered")
        if any(Path(name).name != name for name in meta["files"]):
            raise self._damaged(META, "names a file outside its folder")
        self.meta: dict[str, Any] = meta
        self.step: int = meta["step"]

    def file(self, name: str) -> Path:
        """The path of one of the checkpoint's files, verified."""
        path, record = self.folder / name, self.meta["files"].get(name)
        if record is None:
            raise InputError(f"The checkpoint {self.folder} was saved without {name}.")
        if name not in self._verified:
            if not path.is_file():
                raise self._damaged(name, "is missing")
            if (size := path.stat().st_size) != record["bytes"]:
                raise self._damaged(name, f"has {size} bytes, not {record['bytes']}")
            if file_digest(path) != record["sha256"]:
                raise self._damaged(name, "was altered")
            self._verified.add(name)
        return path

    def verify(self) -> None:
        for name in self.meta["files"]:
            self.file(name)

    def tensors(self, *names: str) -> "dict[str, Tensor]":
        files = [self.file(name) for name in names if name in self.meta["files"]]
        return {key: tensor for file in files for key, tensor in read_safetensors(file).items()}

    def weights(self) -> "dict[str, Tensor]":
        """The model's tensors in the model's order, a tied one under every alias."""
        tensors = self.tensors(WEIGHTS, FROZEN)
        return {name: tensors[self.meta["aliases"].get(name, name)] for name in self.meta["names"]}

    def unpacked(self, key: str) -> Any:
        """The "state" or the "modules" of its meta.json."""
        from .packing import unpack

        return unpack(self.meta[key], self.tensors(STATE).__getitem__)

    def state_dict(self) -> dict[str, Any]:
        """The weights, with any extra state of modules."""
        return {**self.weights(), **self.unpacked("modules")}

    def _damaged(self, name: str, fault: str) -> DamagedError:
        return DamagedError(
            f"The checkpoint {self.folder} is damaged: {name} {fault}. Use another checkpoint, or restore a copy."
        )


def step_folder(parent: Path, step: int) -> Path:
    return parent / f"step-{step:08d}"


def list_checkpoints(parent: Path) -> list[Path]:
    """The finished checkpoints in ``parent``, oldest first."""
    found = [path for path in parent.glob("step-*") if re.fullmatch(r"step-\d+", path.name) and path.is_dir()]
    return sorted(found, key=lambda path: int(path.name.removeprefix("step-")))


def displaced(folder: Path) -> Path:
    """Where a checkpoint waits while a new one takes its name."""
    return folder.with_name(f".{folder.name}.previous")


def is_checkpoint(folder: Path) -> bool:
    """True for a damaged one too. Another toolkit's folder may have a meta.json of its own."""
    if any((folder / name).is_file() for name in (FROZEN, STATE)):
        return True
    return (folder / META).is_file() and ((folder / WEIGHTS).is_file() or b'"checksum"' in (folder / META).read_bytes())


def find_checkpoint(path: Path) -> Path | None:
    """The checkpoint that ``path`` stands for: itself, or a run's newest. None if it is neither."""
    if not path.exists() and is_checkpoint(displaced(path)):
        return displaced(path)
    if is_checkpoint(path):
        return path
    saved = list_checkpoints(path / "checkpoints") or list_checkpoints(path)
    return saved[-1] if saved else None


def find_final(path: Path) -> Path | None:
    """As ``find_checkpoint``, but a finished run stands for its result, which may be an average."""
    try:
        is_averaged = json.loads((path / "results.json").read_bytes())["checkpoint"] == "averaged"
    except (OSError, ValueError, KeyError, TypeError):
        is_averaged = False
    return path / "averaged" if is_averaged else find_checkpoint(path)
