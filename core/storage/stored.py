"""A checkpoint on disk, in format 1. docs/configuration.md has the format."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..errors import InputError
from .store import FROZEN, META, RESERVED, STATE, WEIGHTS

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
#: A larger file is hashed once in a process, for as long as it keeps its inode, size and time.
_ALWAYS_HASHED_BYTES = 16 << 20
_intact: set[tuple[object, ...]] = set()


class DamagedError(InputError):
    """A checkpoint's files are not what was written."""


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What meta.json says of the model and its training. ``state`` and ``modules`` are packed."""

    step: int
    names: Sequence[str]
    aliases: Mapping[str, str]
    frozen: Sequence[str] = ()
    parts: Mapping[str, str]
    state: Any
    modules: Any
    optimizer: Mapping[str, Any] | None = None
    average: Mapping[str, Any] | None = None
    #: For a merge: each input's path and weight.
    inputs: Sequence[Mapping[str, Any]] = ()

    def stored_as(self, name: str) -> str:
        return self.aliases.get(name, name)


@dataclass(frozen=True, kw_only=True)
class Checkpoint(Contents):
    """Each file is checked against its digest before it is used."""

    folder: Path
    files: Mapping[str, Mapping[str, Any]]

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            meta = json.loads((folder / META).read_bytes())
        except FileNotFoundError:
            raise _damaged(folder, META, "is missing") from None
        except (ValueError, RecursionError):
            raise _damaged(folder, META, "is not valid JSON") from None
        version = meta.get("format") if isinstance(meta, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{folder} has format {version}, and this Frostline reads format {FORMAT}. Upgrade it.")
        if version != FORMAT or meta.get("checksum") != meta_checksum(meta):
            raise _damaged(folder, META, "was altered")
        if any(Path(name).name != name for name in meta["files"]):
            raise _damaged(folder, META, "names a file outside its folder")
        contents = {key.name: meta[key.name] for key in fields(Contents) if key.name in meta}
        return cls(folder=folder, files=meta["files"], **contents)

    def file(self, name: str) -> Path:
        """The path of one of the checkpoint's files, verified."""
        if name not in self.files:
            raise InputError(f"The checkpoint {self.folder} was saved without {name}.")
        path = self.folder / name
        if not path.is_file():
            raise _damaged(self.folder, name, "is missing")
        if (size := path.stat().st_size) != self.files[name]["bytes"]:
            raise _damaged(self.folder, name, f"has {size} bytes, not {self.files[name]['bytes']}")
        digest = self.files[name]["sha256"]
        if _identity(path, digest) not in _intact and file_digest(path) != digest:
            raise _damaged(self.folder, name, "was altered")
        note_intact(path, digest)
        return path

    def verify(self) -> None:
        for name in self.files:
            self.file(name)

    def read(self, name: str) -> bytes:
        return self.file(name).read_bytes()

    def record(self, name: str) -> Any:
        """The content of a JSON file beside the weights, or None if there is none."""
        return json.loads(self.read(name)) if name in self.files else None

    def side_files(self) -> dict[str, bytes]:
        return {name: self.read(name) for name in self.files if name not in RESERVED}

    def lazy_tensors(self, *names: str) -> "dict[str, Tensor]":
        """Those in the named files, still on disk."""
        from .lazy import open_safetensors

        files = [self.file(name) for name in names if name in self.files]
        return {key: tensor for file in files for key, tensor in open_safetensors(file).items()}

    def tensors(self, *names: str) -> "dict[str, Tensor]":
        from .lazy import all_in_memory

        return all_in_memory(self.lazy_tensors(*names))

    def weights(self) -> "dict[str, Tensor]":
        """The model's tensors in the model's order, a tied one under every alias."""
        return self._by_name(self.tensors(WEIGHTS, FROZEN))

    def unpacked(self, packed: Any) -> Any:
        """Its ``state`` or its ``modules``, with their tensors."""
        from .packing import unpack

        return unpack(packed, self.tensors(STATE).__getitem__)

    def state_dict(self) -> dict[str, Any]:
        """For a load: the weights, still on disk, with any extra state of modules."""
        return {**self._by_name(self.lazy_tensors(WEIGHTS, FROZEN)), **self.unpacked(self.modules)}

    def _by_name(self, tensors: "Mapping[str, Tensor]") -> "dict[str, Tensor]":
        return {name: tensors[self.stored_as(name)] for name in self.names}


def note_intact(file: Path, digest: str) -> None:
    if file.stat().st_size > _ALWAYS_HASHED_BYTES:
        _intact.add(_identity(file, digest))


def _identity(file: Path, digest: str) -> tuple[object, ...]:
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, digest


def _damaged(folder: Path, name: str, fault: str) -> DamagedError:
    way_out = "Use another checkpoint, or restore a copy."
    return DamagedError(f"The checkpoint {folder} is damaged: {name} {fault}. {way_out}")


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def meta_checksum(meta: Mapping[str, Any]) -> str:
    content = {key: value for key, value in meta.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
