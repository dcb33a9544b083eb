"""Which of a run's checkpoints stay."""

import math
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path

from . import store
from .stored import Checkpoint, Contents
from .writing import remove_checkpoint, write_checkpoint


def best_first(scores: Mapping[int, float], higher_is_better: bool) -> list[int]:
    """The steps that have a score. Of two equal ones, the later comes first."""
    scored = [step for step in sorted(scores, reverse=True) if not math.isnan(scores[step])]
    return sorted(scored, key=scores.__getitem__, reverse=higher_is_better)


def without_training_state(stored: Checkpoint) -> None:
    """Write it again, without its optimizer's state and its running average."""
    contents = Contents(**{key.name: getattr(stored, key.name) for key in fields(Contents)})
    kept = [name for name in (store.WEIGHTS, store.FROZEN, store.STATE) if name in stored.files]
    tensors = {name: stored.tensors(name) for name in kept}
    write_checkpoint(stored.folder, replace(contents, optimizer=None, average=None), tensors, stored.side_files())


def prune(
    parent: Path,
    scores: Mapping[int, float],
    interim: Collection[int],
    keep_last: int,
    keep_best: int,
    higher_is_better: bool,
) -> None:
    """Of the run's own checkpoints (``scores``), remove all but the newest and the best.

    The ``interim`` ones, which were not scheduled, take no place among the newest.
    """
    present = {folder.name for folder in store.list_checkpoints(parent)}
    own = {step: score for step, score in scores.items() if store.step_folder(parent, step).name in present}
    newest = [*sorted(own.keys() - {*interim})[-keep_last:], max(own)]
    for step in own.keys() - {*newest, *best_first(own, higher_is_better)[:keep_best]}:
        remove_checkpoint(store.step_folder(parent, step))
