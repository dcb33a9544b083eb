"""Which of a run's checkpoints stay."""

import math
from collections.abc import Mapping
from pathlib import Path

from . import store
from .writing import remove_checkpoint


def best_first(scores: Mapping[int, float], higher_is_better: bool) -> list[int]:
    """The steps that have a score. Of two equal ones, the later comes first."""
    scored = [step for step in sorted(scores, reverse=True) if not math.isnan(scores[step])]
    return sorted(scored, key=scores.__getitem__, reverse=higher_is_better)


def prune(parent: Path, scores: Mapping[int, float], keep_last: int, keep_best: int, higher_is_better: bool) -> None:
    """Of the run's own checkpoints (``scores``), remove all but the newest and the best."""
    present = {folder.name for folder in store.list_checkpoints(parent)}
    own = {step: score for step, score in scores.items() if store.step_folder(parent, step).name in present}
    for step in own.keys() - {*sorted(own)[-keep_last:], *best_first(own, higher_is_better)[:keep_best]}:
        remove_checkpoint(store.step_folder(parent, step))
