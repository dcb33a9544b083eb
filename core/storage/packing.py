"""Nested plain values <-> JSON plus named tensors, so that a checkpoint needs no pickle."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from ..errors import InputError


def pack(value: object, key: str, tensors: dict[str, Tensor]) -> Any:
    """``value`` as JSON. Its tensors go into ``tensors``, under names that begin with ``key``."""
    if isinstance(value, Tensor):
        while key in tensors:
            key += "'"
        tensors[key] = value
        return {"tensor": key}
    if isinstance(value, Mapping):
        return {"dict": [[pack(k, key, tensors), pack(v, f"{key}/{k}", tensors)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [pack(item, f"{key}/{index}", tensors) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    raise InputError(
        f"Cannot save {key}, a {type(value).__name__}: a checkpoint holds tensors, numbers, text, "
        "None, and lists, tuples and dicts of those."
    )


def unpack(packed: Any, tensor: Callable[[str], Tensor]) -> Any:
    if isinstance(packed, list):
        return [unpack(item, tensor) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "dict":
        return {unpack(key, tensor): unpack(value, tensor) for key, value in content}
    if kind == "tuple":
        return tuple(unpack(content, tensor))
    return tensor(content) if kind == "tensor" else float(content)
