"""Updating each tensor as its gradient arrives, so that the gradients are never all in memory."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .precision import Precision
from .ranks import current_shard


def obstacle(optimizer: Optimizer, precision: Precision) -> str | None:
    if precision.name == "fp16":
        return "fp16's loss scaling must see all gradients before any update. Use bf16 or fp32."
    if current_shard().size > 1:
        return "Ranks must add up their gradients before any update. Use one process."
    if isinstance(optimizer, torch.optim.LBFGS) or not type(optimizer).__module__.startswith("torch.optim"):
        return f"{type(optimizer).__name__} may not be stepped one tensor at a time. Use AdamW or the like."
    return None


def update(loss: Tensor, optimizer: Optimizer) -> float | None:
    """The backward pass and the update. Returns the gradient's norm, or None if nothing has a gradient."""
    groups = optimizer.param_groups
    norms = []

    def step_one(group: dict[str, Any], parameter: Tensor) -> None:
        assert parameter.grad is not None
        values = parameter.grad.coalesce().values() if parameter.grad.is_sparse else parameter.grad
        norms.append(torch.linalg.vector_norm(values))
        optimizer.param_groups = [group | {"params": [parameter]}]
        optimizer.step()
        parameter.grad = None

    with ExitStack() as undo:
        undo.callback(setattr, optimizer, "param_groups", groups)
        for group in groups:
            for parameter in group["params"]:
                if parameter.requires_grad:
                    undo.callback(parameter.register_post_accumulate_grad_hook(partial(step_one, group)).remove)
        if loss.requires_grad:
            loss.backward()
    return float(torch.linalg.vector_norm(torch.stack(norms))) if norms else None
