"""What modules put into a state_dict besides their parameters and buffers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..names import Names, is_dense
from ..storage.packing import pack


def module_state(index: Names) -> dict[str, Any]:
    return {key: module.get_extra_state() for key, module in index.stateful().items()} | index.added_state()


def unstorable_state(index: Names) -> list[str]:
    return [key for key, value in module_state(index).items() if not _can_be_stored(value)]


def restore_added_state(index: Names, saved: Mapping[str, Any]) -> list[str]:
    """Load ``saved`` through each module's own code. Returns the keys that their module did not take."""
    for path, module in index.self_saving().items():
        prefix = f"{path}." if path else ""
        if own := {key.removeprefix(prefix): value for key, value in saved.items() if key.startswith(prefix)}:
            module.load_state_dict(module.state_dict() | own, strict=False)
    # A module with no loading code gives out the tensor itself.
    for key, live in index.added_state().items():
        value = saved.get(key)
        if isinstance(live, Tensor) and isinstance(value, Tensor) and is_dense(live) and live.shape == value.shape:
            live.detach().copy_(value)
    now = index.added_state()
    return [key for key, value in saved.items() if key not in now or not _same(now[key], value)]


def _can_be_stored(value: object) -> bool:
    tensors: dict[str, Tensor] = {}
    try:
        pack(value, "", tensors)
    except InputError:
        return False
    return all(map(is_dense, tensors.values()))


def _same(one: object, other: object) -> bool:
    ones: dict[str, Tensor] = {}
    others: dict[str, Tensor] = {}
    if not (_can_be_stored(one) and _can_be_stored(other)) or pack(one, "", ones) != pack(other, "", others):
        return False
    return all(torch.equal(tensor.cpu(), others[key].cpu()) for key, tensor in ones.items())
