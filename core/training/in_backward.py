"""Updating each tensor as its gradient arrives, so that the gradients are never all in memory."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..errors import Hint, InputError, some
from .batches import MicroBatch
from .precision import Precision
from .ranks import current_shard
from .step import StepResult, seed_all
from .task import Task


def obstacle(optimizer: Optimizer, precision: Precision) -> str | None:
    if precision.name == "fp16":
        return "fp16's loss scaling must see all gradients before any update. Use bf16 or fp32."
    if current_shard().size > 1:
        return "Ranks must add up their gradients before any update. Use one process."
    if isinstance(optimizer, torch.optim.LBFGS) or not type(optimizer).__module__.startswith("torch.optim"):
        return f"{type(optimizer).__name__} may not be stepped one tensor at a time. Use AdamW or the like."
    return None


def step(task: Task[Any], optimizer: Optimizer, precision: Precision, micro: MicroBatch) -> StepResult:
    task.model.zero_grad()
    seed_all(*micro.seed)
    with precision.autocast():
        summed, size = task.loss(micro.batch)
    if not math.isfinite(loss := summed.item() / (float(size) or 1)):
        return StepResult(loss, math.nan, applied=False, failed=True)
    norm = _backward_and_update(summed.float() / max(float(size), 1), optimizer)
    if norm is not None and not math.isfinite(norm):
        raise InputError(
            f"The gradient is not finite on {some(map(str, task.example_ids(micro.batch)), 32)}, "
            "and the step is already made. No checkpoint has it. To skip such steps, pass ",
            Hint("step_in_backward", False),
        )
    return StepResult(loss, norm or 0.0, applied=norm is not None, failed=False)


def _backward_and_update(loss: Tensor, optimizer: Optimizer) -> float | None:
    """Returns the gradient's norm, or None if nothing has a gradient."""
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
