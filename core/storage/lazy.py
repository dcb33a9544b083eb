"""Tensors that stay on disk until they are used, so that a load never holds a second copy of the model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .blocks import all_entries

Value = TypeVar("Value")


class LazyTensor(Tensor):
    """Has a shape and a type, and reads its values for each operation. Mapped pages would stay resident."""

    read: Callable[[], Tensor]

    def __new__(cls, shape: Sequence[int], dtype: torch.dtype, read: Callable[[], Tensor]) -> Self:
        tensor: Self = cls._make_wrapper_subclass(cls, shape, dtype=dtype)
        tensor.read = read
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(LazyTensor, in_memory, (args, kwargs or {}))
        return op(*args, **kwargs)


def open_safetensors(file: Path) -> dict[str, Tensor]:
    return {name: LazyTensor(entry.shape, entry.dtype, entry.whole) for name, entry in all_entries(file).items()}


def in_memory(value: Value) -> Value | Tensor:
    return value.read() if isinstance(value, LazyTensor) else value


def all_in_memory(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Tied tensors stay one."""
    read = cache(in_memory)
    return {name: read(tensor) for name, tensor in tensors.items()}
