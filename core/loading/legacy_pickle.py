"""Reading ``torch.save`` files without running any code that they name.

torch's own safe mode refuses a file with one foreign object in it. Here such an object becomes an
inert stub. The pickle is never handed a real class or function: only the sealed builders below.
"""

import pickle
import tarfile
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ..errors import InputError


class Table(dict[Any, Any]):
    """Stands for an OrderedDict, and ignores the attributes that a state_dict carries."""

    def __setstate__(self, state: object) -> None:
        pass


class Stub(dict[Any, Any]):
    """Stands for a foreign object. It keeps its items and its state, and does nothing."""

    origin = ""
    state: object = None
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object, **kwargs: object) -> "Stub":
        return Stub()

    def __setstate__(self, state: object) -> None:
        self.state = state

    def append(self, item: object) -> None:
        pass

    extend = add = append


class _Builder:
    """A function that the pickle may call, but can neither inspect nor alter."""

    __slots__ = ("_function",)
    dtype = torch.uint8  # torch reads this where the builder stands for an untyped storage

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def __call__(self, *args: object) -> object:
        return self._function(*args)

    def __setstate__(self, state: object) -> None:
        raise pickle.UnpicklingError("the file tries to alter a function")


def _tensor(storage: Any, offset: int, size: Any, stride: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    raw = storage._untyped_storage
    empty = torch.empty(0, dtype=dtype or storage.dtype)
    reach = offset + 1 + sum((length - 1) * step for length, step in zip(size, stride, strict=True))
    if 0 not in size and reach * empty.element_size() > raw.nbytes():
        raise pickle.UnpicklingError("a tensor reaches past its data")
    return empty.set_(raw, offset, size, stride)


def _flagged(tensor: torch.Tensor, flags: Any = None) -> torch.Tensor:
    """Carry out the conjugation or negation that torch stores as a flag."""
    tensor = tensor.conj().resolve_conj() if flags and flags.get("conj") else tensor
    return -tensor if flags and flags.get("neg") else tensor


_BUILDERS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": Table,
    "builtins.set": lambda items=(): list(items),
    "__builtin__.set": lambda items=(): list(items),
    "torch.Size": tuple,
    "torch.storage.UntypedStorage": lambda *args: Stub(),
    "torch._utils._rebuild_tensor": lambda *args: _tensor(*args[:4]),
    "torch._utils._rebuild_tensor_v2": lambda *args: _flagged(_tensor(*args[:4]), *args[6:]),
    "torch._utils._rebuild_tensor_v3": lambda *args: _flagged(_tensor(*args[:4], *args[6:7]), *args[7:]),
    "torch._utils._rebuild_parameter": lambda data, *args: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *args: data,
    "torch._tensor._rebuild_from_type_v2": lambda build, kind, args, state: build(*args),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module}.{name}"
        if origin in _BUILDERS:
            return _Builder(_BUILDERS[origin])
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        # With no module of its own, torch finds no source for it to compare or to patch.
        return type("Stub", (Stub,), {"origin": origin, "__module__": "builtins"})


_SEALED_PICKLE = SimpleNamespace(
    __name__="sealed_pickle", Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
)


def load_inert(path: Path) -> object:
    """The file's content, with tensors on the CPU and every foreign object a ``Stub``."""
    try:
        # torch hands these two formats to loaders of their own, past our unpickler.
        if _is_torchscript(path) or tarfile.is_tarfile(path):
            raise InputError(
                f"{path} is a TorchScript or tar archive, which is not opened because it can hold code. "
                "Save the model's state_dict() with the program that made it."
            )
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # weights_only=False is what makes torch use the unpickler given, in place of its own.
            return torch.load(file, "cpu", pickle_module=_SEALED_PICKLE, weights_only=False, encoding="latin1")
    except InputError:
        raise
    except Exception as error:  # damaged bytes can fail in any way
        reason = str(error).partition("\n")[0][:120] or type(error).__name__
        raise InputError(f"{path} is damaged or not a PyTorch file ({reason}). Copy or download it again.") from None


def _is_torchscript(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("constants.pkl") for name in archive.namelist())
