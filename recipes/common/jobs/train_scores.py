"""A training job's scores: those of its starting weights, and its results."""

import logging
from pathlib import Path
from typing import Any

from ....core import load_weights, save_checkpoint
from ....core.errors import some
from ....core.training.evaluation import Evaluation
from ....core.training.loop import Outcome
from ....core.training.ranks import on_rank_zero
from ..config.values import changed
from ..run.folder import RunFolder
from ..run.origin import JobSpec
from ..run.results import (
    is_surely_better,
    predictions_in,
    reporting,
    results_of,
    score,
    scored_splits,
    scores_in,
    scoring_settings,
    stored_evaluations,
    with_sets,
)
from ..run.starting_scores import starting_scores
from ..run.tracking import Tracker
from .prepare import Prepared

log = logging.getLogger(__name__)


def note_scored_data(origin: JobSpec, run: Prepared) -> None:
    """Earlier checkpoints compete for best only if they were validated alike, and still fit the model."""
    unlike = ("keymap.", "tokenizer.", *run.config.inference_keys())
    causes = [key for key in origin.changed if key.startswith(unlike)]
    if "data" in run.notes and not run.is_scored_on(run.notes["data"]["valid"], "valid"):
        causes = causes or ["the valid set"]
    if causes and run.plan.progress.saved and not run.plan.is_over:
        log.info("After a change of %s, earlier checkpoints no longer compete for best.", some(causes, 3))
        run.plan.forget_scores()
    run.notes["data"] = {split: run.task.split_hash(split) for split in scored_splits(run.task)}


def score_start(origin: JobSpec, run: Prepared) -> None:
    """The starting model's scores and predictions. A branch has those of the run that it comes from."""
    folder, resume = origin.folder, run.plan.resume
    if resume is None and run.has_starting_weights:
        before = starting_scores(run.task, changed(run.config, run.config.reported_keys()))
        hashes = run.notes["data"]
        run.notes["before"] = {name: [hashes[name.partition("/")[0]], found.scores] for name, found in before.items()}
        on_rank_zero(lambda: folder.write_predictions(predictions_in(before), "before"))
    elif resume and not origin.in_place:
        on_rank_zero(lambda: folder.take_starting_predictions(RunFolder(resume.folder.parent.parent)))


def score_result(run: Prepared, outcome: Outcome, last: Path, folder: RunFolder, tracker: Tracker) -> dict[str, Any]:
    """Write results.json, for the running average, or else the best checkpoint, or else the ``last``.

    The best of several checkpoints is often just the luckiest, so it must beat an average by more than noise.
    """
    task, average = run.task, run.plan.average
    final = outcome.best or last
    if outcome.best:
        load_weights(task.model, final)
    after = _score_splits(run, None if outcome.best else outcome.validation)
    extra = {}
    if average is not None and average.updates:
        with average.applied():
            averaged = _score_splits(run, outcome.averaged)
            extra = {"candidates": {"live": scores_in(after), "averaged": scores_in(averaged)}}
            if not is_surely_better(task, after["valid"], averaged["valid"]):
                after = averaged
                final = folder.averaged
                on_rank_zero(lambda: save_checkpoint(final, task.model, step=outcome.step, files=run.files()))
    elif average is not None:
        log.info("The run ended before the first update of its running average.")

    # A score taken on data that a resume has since replaced is no basis for comparison.
    earlier = run.notes.get("before", {})
    comparable = {name: scores for name, (split_hash, scores) in earlier.items() if run.is_scored_on(split_hash, name)}
    before = on_rank_zero(lambda: stored_evaluations(folder, comparable, "before"))
    own = {
        "steps": outcome.step,
        "skipped_steps": outcome.skipped,
        "train_seconds": round(outcome.seconds, 3),
        "checkpoint": final.relative_to(folder.path).as_posix(),
        "scored_with": scoring_settings(run.config),
    }
    results = results_of(task, after, before, own | extra)
    predictions = predictions_in(after)
    on_rank_zero(lambda: folder.finish(results, predictions))
    tracker.summarise(results, predictions)
    return results


def _score_splits(run: Prepared, valid: Evaluation | None) -> dict[str, Evaluation]:
    """``valid`` is the last validation of these weights. It serves unless it took a short cut."""
    task = reporting(run.task, run.config)
    known = {} if run.config.reported_keys() else {"valid": valid}
    precision = run.config.trainer.precision
    return with_sets(task, {split: known.get(split) or score(task, split, precision) for split in scored_splits(task)})
