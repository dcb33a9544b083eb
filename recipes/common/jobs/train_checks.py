"""What a prepared training job is refused for, and whether a resumed one has anything left to do."""

import logging
from typing import Any

from ....core import InputError
from ....core.errors import some
from ....core.training.ranks import on_rank_zero
from ..run.origin import JobSpec
from ..run.results import scoring_keys
from .prepare import Prepared

log = logging.getLogger(__name__)

#: Keys that may differ between the machines that a run meets, and ask for nothing new.
_OF_THE_MACHINE: tuple[str, ...] = ("trainer.device", "trainer.save_minutes", "data.workers")
_OF_SCORING = ("data.valid", "data.test", "data.root", "data.columns", "data.skip_bad", "data.batch_")


def standing_results(origin: JobSpec, run: Prepared) -> dict[str, Any] | None:
    """Those of a run that has finished in this folder, unless its scored files now hold something else."""
    plan = run.plan
    if plan.progress.step > plan.total:
        fault = f"trainer.max_steps={plan.total} is behind the run, which is at step {plan.progress.step}."
        raise InputError(f"{fault} Raise it.")
    if not plan.is_over:
        return None
    results = on_rank_zero(origin.folder.read_results) if origin.in_place else None
    _refuse_idle_changes(origin, run, is_scored=bool(results))
    scored_on = (results or {}).get("scored_on", {})
    if stale := [split for split, split_hash in scored_on.items() if not run.is_scored_on(split_hash, split)]:
        log.info("The %s data has changed since this run was scored, so it is scored again.", " and ".join(stale))
        return None
    return results


def limiting_key(run: Prepared) -> str:
    """The key that has ended the run."""
    if run.plan.progress.step < run.plan.total:
        return "trainer.patience"
    return "trainer.max_steps" if run.config.trainer.max_steps else "trainer.epochs"


def _refuse_idle_changes(origin: JobSpec, run: Prepared, is_scored: bool) -> None:
    """With no step left, a change can act only on scores that are still to be taken."""
    effective = _OF_THE_MACHINE
    if not is_scored:  # the limit may have been lowered, to end the run here
        effective += (*_OF_SCORING, *scoring_keys(run.config), limiting_key(run))
    if idle := [key for key in origin.changed if not key.startswith(effective)]:
        raise InputError(
            f"No step is left after step {run.plan.progress.step}, so changing {some(idle, 6)} would do "
            f"nothing. To train on, raise {limiting_key(run)}. To score the run otherwise, use evaluate.py."
        )


def refuse_random_start(run: Prepared) -> None:
    task, _, kind = str(run.notes["experiment"]).rpartition("/")
    if kind == "finetune" and run.plan.resume is None and not run.has_starting_weights:
        raise InputError(
            "There is nothing to fine-tune: this model starts from random weights. "
            f"Give init=RUN, or train from scratch with +experiment={task}/pretrain."
        )


def refuse_empty_average(run: Prepared) -> None:
    plan = run.plan
    if plan.average is None or plan.average.updates or plan.is_over:
        return
    start, every = run.config.average.start, run.config.average.every
    first = start + every * (max(plan.progress.step - start, 0) // every + 1)
    if first > plan.total:
        raise InputError(
            f"The running average would stay empty: its first update is at step {first}, and the run ends at step "
            f"{plan.total}. Lower average.start or average.every, or pass average=none."
        )
