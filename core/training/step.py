"""The tools of one step: seeding, the loss under DDP or FSDP, and its gradients."""

import math
import random
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..averaging.running_average import RunningAverage
from ..errors import InputError
from ..freezing.holds import frozen_names
from ..names import Names, local_part
from .ranks import current_shard
from .sharding import Sharding, ShardingPlan
from .task import Task


def seed_all(*key: int) -> None:
    """Seed torch, NumPy and Python from ``key``, so that a run's randomness needs no saved state."""
    seeds = np.random.SeedSequence([part % 2**64 for part in key]).generate_state(3).tolist()
    torch.default_generator.manual_seed(seeds[0])
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seeds[0])
    if torch.backends.mps.is_available():
        torch.mps.manual_seed(seeds[0])
    np.random.seed(seeds[1])
    random.seed(seeds[2])


@dataclass(frozen=True)
class StepResult:
    loss: float
    grad_norm: float
    applied: bool
    #: Not finite, for a reason that a lower loss scale cannot cure.
    failed: bool

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.grad_norm)


class _LossModule(nn.Module):
    """DDP and FSDP see only what passes through ``forward``, and a task calls its model in its own way."""

    def __init__(self, task: Task[Any]) -> None:
        super().__init__()
        self.model = task.model
        self.loss = task.loss

    def forward(self, batch: Any) -> tuple[Tensor, int]:
        return self.loss(batch)


class ParallelLoss:
    """A task's loss: plain in one process, under DDP on several ranks, and under FSDP with a ``layout``."""

    def __init__(
        self,
        task: Task[Any],
        optimizer: Optimizer,
        average: RunningAverage | None,
        device: torch.device,
        layout: ShardingPlan | None,
    ) -> None:
        self._task = task
        self._average = average
        self._device = device
        self._module: nn.Module = _LossModule(task)
        self._sharding = Sharding(self._module, task.model, layout, optimizer, average, device) if layout else None
        self._buffers: list[tuple[nn.Module, str]] = []

    def __call__(self, batch: Any) -> tuple[Tensor, int]:
        summed, count = self._module(batch)
        return summed, count

    def wrap(self, index: Names) -> None:
        """Call after each change of the frozen set. Under an earlier DDP wrapper, ranks would drift apart silently."""
        fixed = frozen_names(index) | index.with_aliases(index.parameters)
        self._buffers = [index.owner(name) for name in index.stored if name not in fixed]
        if self._sharding is None and current_shard().size > 1:
            self._module = _LossModule(self._task)  # the earlier wrapper's hooks must go before new ones are added
            # DDP must look for unused parameters (layer drop leaves some), and complains if it finds none.
            self._module.unused = nn.Parameter(torch.zeros(1, device=self._device))
            self._module = DistributedDataParallel(self._module, find_unused_parameters=True)
            # The loop copies buffers itself. As an argument this has another name from torch 2.13 on.
            self._module.broadcast_buffers = False

    def buffers(self) -> list[Tensor]:
        """Those that are not frozen. They are looked up each time, since a module may replace its buffer."""
        return [getattr(module, name) for module, name in self._buffers]

    def gradient_sync(self, enabled: bool) -> AbstractContextManager[None]:
        """DDP needs to add up the ranks' gradients only in a step's last backward pass."""
        if isinstance(self._module, DistributedDataParallel) and not enabled:
            return self._module.no_sync()
        return nullcontext()

    def gathered(self, to_save: bool = False) -> AbstractContextManager[None]:
        """Inside, the model is whole."""
        return self._sharding.gathered(to_save) if self._sharding else nullcontext()

    def whole_average(self) -> RunningAverage | None:
        """The running average as it is saved. All ranks call this, inside ``gathered``."""
        return self._sharding.whole_average() if self._sharding else self._average

    def unshard(self) -> None:
        """Leave the model whole for good."""
        if self._sharding:
            self._sharding.undo()


def unscaled_gradients(optimizer: Optimizer, scaler: torch.amp.GradScaler) -> list[Tensor]:
    """This rank's gradient values, without fp16's loss scale. Writing to them changes the gradients."""
    trained = [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    if trained and scaler.is_enabled():
        scaler.unscale_(optimizer)
    gradients = []
    for parameter in trained:
        if parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()
        elif isinstance(optimizer, torch.optim.SparseAdam):
            raise InputError("SparseAdam takes only sparse gradients, and this model's are dense. Use Adam.")
        gradients.append(parameter.grad.values() if parameter.grad.is_sparse else local_part(parameter.grad))
    return gradients
