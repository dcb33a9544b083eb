"""LBFGS keeps one history for all parameters, as flat vectors. This ties it to their names."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_VECTORS = ("d", "prev_flat_grad")
_VECTOR_LISTS = ("old_dirs", "old_stps")


def flat_size(parameter: Tensor) -> int:
    return parameter.numel() * (2 if parameter.is_complex() else 1)


def reaches_frozen(state: Mapping[str, Any], parameters: Sequence[Tensor]) -> bool:
    """True if the history would keep moving a parameter that is now frozen."""
    frozen = [index for index, parameter in enumerate(parameters) if not parameter.requires_grad]
    sizes = [flat_size(parameter) for parameter in parameters]
    vectors = [state.get(key) for key in _VECTORS] + [v for key in _VECTOR_LISTS for v in state.get(key) or []]
    split = (vector.split(sizes) for vector in vectors if frozen and vector is not None)
    return any(pieces[index].any() for pieces in split for index in frozen)


def forget_frozen(optimizer: Optimizer) -> None:
    parameters = optimizer.param_groups[0]["params"]
    if reaches_frozen(optimizer.state.get(parameters[0], {}), parameters):
        optimizer.state.clear()


def step(optimizer: Optimizer, loss: float, recompute: Callable[[], float]) -> None:
    """The gradients of ``loss`` are there already, so the closure's first call needs no pass through the model."""
    known = [loss]
    forget_frozen(optimizer)
    optimizer.step(lambda: known.pop() if known else recompute())


def reorder(state: Mapping[str, Any], sizes: Sequence[int], order: Sequence[int]) -> dict[str, Any]:
    """The history for parameters of ``sizes``, rearranged so that they come in ``order``."""

    def rearranged(vector: Tensor) -> Tensor:
        pieces = vector.split(list(sizes))
        return torch.cat([pieces[index] for index in order])

    changed: dict[str, Any] = {key: rearranged(state[key]) for key in _VECTORS if state.get(key) is not None}
    changed |= {key: [rearranged(v) for v in state[key]] for key in _VECTOR_LISTS if state.get(key)}
    return {**state, **changed}
