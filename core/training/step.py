"""One optimizer step over a window of micro-batches, in mixed precision, on any number of ranks."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..errors import Fix, InputError, some
from ..freezing.holds import frozen_names
from ..names import Names
from ..optim import lbfgs
from . import in_backward
from .options import FitOptions
from .precision import Precision
from .ranks import add_up, copy_from_first, current_shard
from .sharding import Layout, Sharding, local_part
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
class MicroBatch:
    batch: Any
    seed: tuple[int, ...]
    #: A rank with no data left still has to join the others' backward pass.
    spare: bool = False


@dataclass(frozen=True)
class StepResult:
    loss: float
    grad_norm: float
    applied: bool
    #: Not finite, for a reason that a lower loss scale cannot cure.
    failed: bool


class _Loss(nn.Module):
    """DDP sees only what passes through ``forward``, and a task calls its model in its own way."""

    def __init__(self, task: Task[Any], device: torch.device) -> None:
        super().__init__()
        self.model = task.model
        self.loss = task.loss
        # DDP must look for unused parameters (layer drop leaves some), and complains if it finds none.
        self.unused = nn.Parameter(torch.zeros(1, device=device))

    def forward(self, batch: Any) -> tuple[Tensor, int]:
        return self.loss(batch)


class Stepper:
    def __init__(self, task: Task[Any], optimizer: Optimizer, options: FitOptions) -> None:
        self._task = task
        self._optimizer = optimizer
        self._options = options
        self._precision = Precision(task.model, options.precision)
        self.device = self._precision.device
        self._ranks = current_shard().size
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self._precision.name == "fp16")
        self._forward: nn.Module | None = None
        self.sharding: Sharding | None = None
        self._changing: list[str] = []
        self._index = Names(task.model)

    @property
    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._optimizer.param_groups for parameter in group["params"]]

    def shard(self, layout: Layout) -> None:
        self._forward = _Loss(self._task, self.device)
        del self._forward.unused
        self.sharding = Sharding(self._forward, layout, self._optimizer, self.device)

    def gathered(self, to_save: bool = False) -> AbstractContextManager[None]:
        return self.sharding.gathered(to_save) if self.sharding else nullcontext()

    def rewrap(self) -> None:
        """Follow a change of the frozen set. Under an old DDP wrapper, ranks would drift apart silently."""
        self._index = self._index.current()
        frozen = frozen_names(self._index)
        parameters = self._index.with_aliases(self._index.parameters)
        self._changing = [name for name in self._index.stored if name not in frozen and name not in parameters]
        if self.sharding:
            return
        self._forward = None  # the old wrapper's hooks must go before the new one adds its own
        self._forward = _Loss(self._task, self.device)
        if self._ranks > 1:
            self._forward = DistributedDataParallel(
                self._forward, find_unused_parameters=True, forward_sync_buffers=False
            )

    def step(self, window: Sequence[MicroBatch], factor: float, ramps: Mapping[int, float]) -> StepResult:
        """Update once, at each group's rate times ``factor``, and times ``ramps[id(parameter)]``."""
        before = [buffer.clone() for buffer in self._buffers()]
        if self._options.step_in_backward:
            with _rates(self._optimizer, factor, ramps):
                return self._step_in_backward(window[0], before)
        loss, norm = self._gradients(window)
        finite = math.isfinite(loss) and math.isfinite(norm)
        overflowed = not finite and math.isfinite(loss) and self.scaler.get_scale() > 1
        has_gradients = any(parameter.grad is not None for parameter in self._parameters)
        if finite and isinstance(self._optimizer, torch.optim.LBFGS):
            known = [loss]
            lbfgs.forget_frozen(self._optimizer)
            with _rates(self._optimizer, factor, {}):
                self._optimizer.step(lambda: known.pop() if known else self._gradients(window)[0])
        elif finite:
            with _rates(self._optimizer, factor, ramps):
                self._optimizer.step()
        else:
            self._restore(before)
        if has_gradients:
            self.scaler.update()
        self._task.model.zero_grad()
        copy_from_first(self._buffers())
        return StepResult(loss, norm, applied=finite and has_gradients, failed=not (finite or overflowed))

    def _step_in_backward(self, micro: MicroBatch, before: list[Tensor]) -> StepResult:
        self._task.model.zero_grad()
        seed_all(*micro.seed)
        with self._precision.autocast():
            summed, size = self._task.loss(micro.batch)
        if not math.isfinite(loss := summed.item() / (float(size) or 1)):
            self._restore(before)
            return StepResult(loss, math.nan, applied=False, failed=True)
        norm = in_backward.update(summed.float() / max(float(size), 1), self._optimizer)
        if norm is not None and not math.isfinite(norm):
            raise InputError(
                f"The gradient is not finite on {some(map(str, self._task.example_ids(micro.batch)), 32)}, "
                "and the step is already made. No checkpoint has it. To skip such steps, pass ",
                Fix("step_in_backward", False),
            )
        return StepResult(loss, norm or 0.0, applied=norm is not None, failed=False)

    def _restore(self, values: list[Tensor]) -> None:
        for buffer, value in zip(self._buffers(), values, strict=True):
            buffer.copy_(value)

    def _buffers(self) -> list[Tensor]:
        # Looked up each time: a module may replace its buffer rather than write into it.
        return [getattr(*self._index.owner(name)) for name in self._changing]

    def _gradients(self, window: Sequence[MicroBatch]) -> tuple[float, float]:
        """Leave the clipped gradient of the window's mean loss. Returns that loss and the gradient's norm."""
        assert self._forward is not None
        self._task.model.zero_grad()
        total = torch.zeros((), device=self.device)
        count = 0.0
        estimate = 0.0
        for micro in window:
            seed_all(*micro.seed)
            waits = isinstance(self._forward, DistributedDataParallel) and micro is not window[-1]
            with self._forward.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with self._precision.autocast():
                    summed, size = self._forward(micro.batch)
                weight = 0.0 if micro.spare else 1.0
                total = total + summed.detach().float() * weight
                count = count + float(size) * weight
                # The true count is known only after the last batch. Until then a guess keeps
                # the gradients in the range that fp16 can hold.
                estimate = estimate or max(add_up([count], self.device)[0], 1) * self._options.accumulate
                if summed.requires_grad:
                    self.scaler.scale(summed.float() * weight * self._ranks / estimate).backward()
        gradients = self._unscaled()
        norm = nn.utils.get_total_norm(gradients).to(total) if gradients else torch.zeros_like(total)
        # The step's one wait for the device: the loop must know whether to skip it.
        summed_loss, raw_norm = torch.stack([total, norm]).tolist()
        loss, count, squares = add_up([summed_loss, count, raw_norm * raw_norm], self.device)
        if self.sharding:
            raw_norm = math.sqrt(squares)
        correction = estimate / (count or 1)
        true_norm = raw_norm * correction
        if self._options.clip is not None and true_norm > self._options.clip:
            correction *= self._options.clip / (true_norm + 1e-6)
        if gradients and correction != 1 and math.isfinite(true_norm):
            torch._foreach_mul_(gradients, correction)
        return loss / (count or 1), true_norm

    def _unscaled(self) -> list[Tensor]:
        trained = [parameter for parameter in self._parameters if parameter.grad is not None]
        if trained and self.scaler.is_enabled():
            self.scaler.unscale_(self._optimizer)
        gradients = []
        for parameter in trained:
            assert parameter.grad is not None
            if parameter.grad.is_sparse:
                parameter.grad = parameter.grad.coalesce()
            elif isinstance(self._optimizer, torch.optim.SparseAdam):
                raise InputError("SparseAdam takes only sparse gradients, and this model's are dense. Use Adam.")
            gradients.append(parameter.grad.values() if parameter.grad.is_sparse else local_part(parameter.grad))
        return gradients


@contextmanager
def _rates(optimizer: Optimizer, factor: float, ramps: Mapping[int, float]) -> Iterator[None]:
    """Scale the rates for one update. The groups keep their own, so no schedule state needs saving."""
    groups = optimizer.param_groups
    pairs = []
    for group in groups:
        by_ramp: dict[float, list[Tensor]] = {}
        for parameter in group["params"]:
            by_ramp.setdefault(ramps.get(id(parameter), 1.0), []).append(parameter)
        for ramp, members in by_ramp.items():
            pairs.append((group, group | {"params": members, "lr": group["lr"] * factor * ramp}))
    optimizer.param_groups = [scaled for _, scaled in pairs]
    try:
        yield
    finally:
        optimizer.param_groups = groups
        # Some optimizers keep counters in their groups.
        for group, scaled in pairs:
            group.update({key: value for key, value in scaled.items() if key not in ("params", "lr")})
