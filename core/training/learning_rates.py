"""Each step's learning rates: the groups' own, times the schedule and any warm-up after a change."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from ..names import Names
from .options import Progress
from .ranks import current_shard

log = logging.getLogger(__name__)

#: A learning rate that a resume raises warms up over the schedule's own ``warmup``, or this many steps if more.
MIN_RESUME_WARMUP = 10


class LearningRates:
    """The groups keep their own ``lr``, and ``progress`` the warm-ups under way. So a schedule has no state."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedule: Callable[[int, int], float],
        total: int,
        progress: Progress,
        unfreeze_warmup: int,
    ) -> None:
        self._optimizer = optimizer
        self._schedule = schedule
        self._total = total
        self._progress = progress
        self._unfreeze_warmup = unfreeze_warmup
        self._resume_warmup = max(getattr(schedule, "warmup", 0), MIN_RESUME_WARMUP)
        self._parameter_ids: dict[str, int] = {}

    def of_groups(self, step: int) -> dict[str, float]:
        """Group name -> its learning rate in the update that follows ``step`` finished ones."""
        return {name: float(group["lr"]) * self._factor(name, step) for name, group in self._groups()}

    def warm_up_after_a_rise(self) -> None:
        """Where the last step would now have a higher learning rate than it had, rise from the one that it had."""
        progress = self._progress
        if not (before := progress.learning_rates):
            return
        last = progress.step - 1
        risen = {}
        for name, group in self._groups():
            scheduled = float(group["lr"]) * self._schedule(last, self._total)
            now = float(group["lr"]) * self._factor(name, last)
            was = before.get(name, max(before.values()))
            if now > was and not math.isclose(now, was):
                risen[name] = (progress.step, was / scheduled or 1 / self._resume_warmup)  # no step is spent at 0
        progress.rewarming |= risen
        if risen and current_shard().rank == 0:
            log.info("The learning rate is higher than at the stop, and warms up over %d steps.", self._resume_warmup)

    def warm_up_unfrozen(self, names: Iterable[str], index: Names) -> None:
        progress = self._progress
        self._parameter_ids = {name: id(parameter) for name, parameter in index.parameters.items()}
        progress.released.update(dict.fromkeys(names, progress.step))

    def metrics(self) -> dict[str, float]:
        """``lr/GROUP`` for this step, and ``ramp/GROUP``: the lowest factor among its newly unfrozen parameters."""
        factors = self._unfreeze_factors()
        row = {}
        for name, group in self._groups():
            row[f"lr/{name}"] = float(group["lr"]) * self._factor(name, self._progress.step)
            if warming := [factors[id(parameter)] for parameter in group["params"] if id(parameter) in factors]:
                row[f"ramp/{name}"] = min(warming)
        return row

    @contextmanager
    def applied(self, by_parameter: bool = True) -> Iterator[None]:
        """Inside, the optimizer has this step's learning rates. A group is split where its members' differ."""
        factors = self._unfreeze_factors() if by_parameter else {}
        groups = self._optimizer.param_groups
        pairs = []
        for name, group in self._groups():
            lr = group["lr"] * self._factor(name, self._progress.step)
            by_factor: dict[float, list[Tensor]] = {}
            for parameter in group["params"]:
                by_factor.setdefault(factors.get(id(parameter), 1.0), []).append(parameter)
            pairs += [(group, group | {"params": own, "lr": lr * factor}) for factor, own in by_factor.items()]
        self._optimizer.param_groups = [scaled for _, scaled in pairs]
        try:
            yield
        finally:
            self._optimizer.param_groups = groups
            # Some optimizers keep counters in their groups.
            for group, scaled in pairs:
                group.update({key: value for key, value in scaled.items() if key not in ("params", "lr")})

    def _groups(self) -> list[tuple[str, dict[str, Any]]]:
        return [(str(group.get("name", number)), group) for number, group in enumerate(self._optimizer.param_groups)]

    def _factor(self, group: str, step: int) -> float:
        start, fraction = self._progress.rewarming.get(group, (0, 1.0))
        left = 1 - min(max(step - start, 0) / self._resume_warmup, 1)
        return self._schedule(step, self._total) * (1 - (1 - fraction) * left)

    def _unfreeze_factors(self) -> dict[int, float]:
        """Parameter ``id`` -> its warm-up factor in this step. Those whose warm-up is over are forgotten."""
        progress, warmup, ids = self._progress, self._unfreeze_warmup, self._parameter_ids
        recent = {name: step for name, step in progress.released.items() if progress.step - step < warmup}
        progress.released = {name: step for name, step in recent.items() if name in ids}
        return {ids[name]: (progress.step - step + 1) / warmup for name, step in progress.released.items()}
