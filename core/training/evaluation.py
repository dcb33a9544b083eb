"""Scoring a split, over all ranks."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, cast

import torch
from torch import nn

from ..errors import InputError
from ..freezing.modes import modes_restored
from .precision import Precision
from .ranks import current_shard, gather
from .task import Prediction, Task


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    predictions: list[Prediction]


@contextmanager
def inference(model: nn.Module, precision: str) -> Iterator[None]:
    """Inside, the model is in eval mode, under autocast, and takes no gradients."""
    with modes_restored(model), torch.no_grad(), Precision(model, precision).autocast():
        model.eval()
        yield


def evaluate(
    task: Task[Any], split: str, *, precision: str = "auto", report: Callable[[int], None] | None = None
) -> Evaluation:
    """Score every example of ``split`` once, in eval mode. All ranks get the same result.

    ``report`` is told how many batches are done.
    """
    return cast(Evaluation, evaluate_unless(lambda: False, task, split, precision, report))


def evaluate_unless(
    stopped: Callable[[], bool],
    task: Task[Any],
    split: str,
    precision: str,
    report: Callable[[int], None] | None = None,
) -> Evaluation | None:
    """As ``evaluate``, but None on all ranks if ``stopped`` turns true on any."""
    if not (batches := task.batch_count(split)):
        raise InputError(f"The task has no {split!r} split to score.")
    mine = []
    is_cut = False
    with inference(task.model, precision):
        for batch in task.batches(split, current_shard(), 0, 0):
            if is_cut := stopped():
                break
            totals, predictions = task.score(batch)
            mine.append(({key: float(value) for key, value in totals.items()}, predictions))
            if report is not None:
                report(min(len(mine) * current_shard().size, batches))
    shards = gather(None if is_cut else mine)
    if None in shards:
        return None
    # Back in the order of a lone process, so that sums do not depend on the number of ranks.
    results = [result for row in zip_longest(*filter(None, shards)) for result in row if result is not None]
    summed: dict[str, float] = defaultdict(float)
    for totals, _ in results:
        for key, value in totals.items():
            summed[key] += value
    scores = task.scores(summed)
    if task.metric not in scores:
        raise InputError(f"The task's metric {task.metric!r} is not among its scores: {', '.join(scores)}.")
    return Evaluation(scores, [item for _, predictions in results for item in predictions])
