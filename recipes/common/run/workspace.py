"""What a job holds while it runs: its ranks, its locked folder and its W&B run."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ....core import evaluate
from ....core.errors import InputError, located
from ....core.training.evaluation import Evaluation
from ....core.training.ranks import on_first, pick_device, process_group
from ..cli.console import progress
from ..cli.job import Job
from ..cli.keys import flatten
from ..cli.overrides import argument
from ..config.values import changed
from ..recipe import RecipeTask
from ..schema import Config
from .folder import RunFolder
from .origin import Origin
from .tracking import Tracker


@contextmanager
def workspace(origin: Origin, job: Job) -> Iterator[tuple[torch.device, Tracker]]:
    with located("trainer."):
        device = pick_device(origin.config.trainer.device)
    with process_group(device), ExitStack() as held:
        # Each rank has named a folder after its own clock. The first rank's is the run's.
        origin.folder = RunFolder(on_first(lambda: origin.folder.path))
        if job.timestamped and origin.source == job.folder.resolve():
            origin.source = origin.folder.path
        on_first(lambda: _claim(origin, job, held))
        tracker = Tracker(job, origin.folder.path)
        try:
            yield device, tracker
        except BaseException as error:
            tracker.exit_code = 1
            # A job that fails while it is set up must still show in its sweep's W&B group.
            if isinstance(error, Exception) and job.sweep and not tracker.started and not origin.config.dry_run:
                tracker.start(origin.config)
            raise
        finally:
            tracker.finish()


def _claim(origin: Origin, job: Job, held: ExitStack) -> None:
    if not origin.config.dry_run:
        held.enter_context(origin.folder.locked())
        if not origin.in_place and (folder := origin.folder).is_used():
            way_on = f", or continue it with {argument('resume', folder.path)}" if folder.checkpoints.is_dir() else "."
            key = "hydra.run.dir" if job.sweep is None else "hydra.sweep.dir"
            raise InputError(f"{folder.path} already holds a run. Choose another {key}{way_on}")


def scored_splits(task: RecipeTask) -> list[str]:
    return [split for split in ("valid", "test") if task.batch_count(split)]


def reporting(task: RecipeTask, config: Config, trained: bool = True) -> RecipeTask:
    """The task as it is run for the scores in results.json."""
    return task.under(changed(config, config.reported_keys()), trained)


def score(task: RecipeTask, split: str, precision: str) -> Evaluation:
    with progress(f"scoring {split}", task.batch_count(split)) as update:
        return evaluate(task, split, precision=precision, report=lambda done: update(done, ""))


def is_better(task: RecipeTask, one: Evaluation, other: Evaluation) -> bool:
    gain = one.scores[task.metric] - other.scores[task.metric]
    return gain > 0 if task.higher_is_better else gain < 0


def results_of(task: RecipeTask, after: Mapping[str, Evaluation], own: Mapping[str, Any]) -> dict[str, Any]:
    """The content of results.json. ``own`` is what the job adds."""
    scores = {split: evaluation.scores for split, evaluation in after.items()}
    head = {"metric": task.metric, "higher_is_better": task.higher_is_better, "train_seconds": 0.0}
    return {**head, **own, "after": scores, "data": task.counts(), **task.annotations()}


def record_scores(
    folder: RunFolder, tracker: Tracker, task: RecipeTask, after: Mapping[str, Evaluation], own: Mapping[str, Any]
) -> dict[str, Any]:
    """Finish a job that trains nothing."""
    results = results_of(task, after, own)
    predictions = {split: found.predictions for split, found in after.items()}
    row = {"step": own["steps"]} | flatten(results["after"], separator="/")
    folder.log(row)
    tracker.log(row)
    folder.finish(results, predictions)
    tracker.summarise(results, predictions)
    return results
