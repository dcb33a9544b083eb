"""Holding fixed weights on a GPU in 16 bits, while their exact values stay in CPU memory.

Only linear layers are held so. Autocast would round those at each call, so no result changes.
"""

from collections.abc import Collection
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..names import Names

_EXACT = "_frostline_exact"


def exact(tensor: Tensor) -> Tensor:
    """What is saved and hashed for a model's tensor: itself, unless it is held in 16 bits."""
    original: Tensor = getattr(tensor, _EXACT, tensor)
    return original


def assign(tensor: Tensor, value: Tensor) -> None:
    """``tensor.copy_(value)``, without loss to one that is held in 16 bits."""
    original = exact(tensor).copy_(value)
    if original is not tensor:
        tensor.copy_(original)


def move_in_half(model: nn.Module, device: torch.device, dtype: torch.dtype, fixed: Collection[str]) -> None:
    """Move the model from the CPU, with its linear layers' tensors in ``dtype`` where they are among ``fixed``."""
    index = Names(model)
    for name in fixed:
        layer, local = index.owner(name)
        tensor = index.tensors[name]
        # A tied weight is also an embedding, which autocast leaves as it is.
        is_rounded = type(layer) is nn.Linear and local in ("weight", "bias") and len(index.sharers[name]) == 1
        if is_rounded and tensor.dtype == torch.float32:
            setattr(tensor, _EXACT, tensor.data)
            tensor.data = tensor.data.to(device, dtype)
            vars(layer).setdefault("forward", partial(_linear, cast(nn.Linear, layer)))
    model.to(device)


def _linear(layer: nn.Linear, input: Tensor) -> Tensor:
    if torch.is_autocast_enabled(input.device.type):
        return functional.linear(input, layer.weight, layer.bias)
    # Some checks run a model outside autocast, and get what they would from the exact values.
    bias = None if layer.bias is None else exact(layer.bias).to(input)
    return functional.linear(input, exact(layer.weight).to(input), bias)
