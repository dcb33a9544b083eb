"""Scoring a job's splits, and the content of results.json."""

from collections.abc import Mapping
from typing import Any

from ....core import evaluate
from ....core.training.evaluation import Evaluation
from ....core.training.task import Prediction
from ..cli.console import progress
from ..cli.keys import flatten
from ..config.values import changed
from ..recipe import RecipeTask
from ..schema import Config
from .folder import RunFolder
from .tracking import Tracker

Evaluations = Mapping[str, Evaluation]


def scored_splits(task: RecipeTask) -> list[str]:
    return [split for split in ("valid", "test") if task.batch_count(split)]


def identity(task: RecipeTask, split: str) -> str:
    """What a run stores to know the split again."""
    return "+".join(filter(None, [task.fingerprint(split), task.content(split)]))


def is_same_data(stored: object, now: str) -> bool:
    """The first runs stored the fingerprint alone."""
    return stored in (now, now.partition("+")[0])


def reporting(task: RecipeTask, config: Config, trained: bool = True) -> RecipeTask:
    """The task as it is run for the scores in results.json."""
    return task.under(changed(config, config.reported_keys()), trained)


def score(task: RecipeTask, split: str, precision: str) -> Evaluation:
    with progress(f"scoring {split}", task.batch_count(split)) as update:
        return evaluate(task, split, precision=precision, report=lambda done: update(done, ""))


def is_better(task: RecipeTask, one: Evaluation, other: Evaluation) -> bool:
    gain = one.scores[task.metric] - other.scores[task.metric]
    return gain > 0 if task.higher_is_better else gain < 0


def with_sets(task: RecipeTask, splits: Evaluations) -> dict[str, Evaluation]:
    """Each split, and after it each of its named sets, as in "test/calls"."""
    found = {}
    for split, evaluation in splits.items():
        sets: dict[str, list[Prediction]] = {}
        for row in evaluation.predictions:
            if "set" in row:
                sets.setdefault(row["set"], []).append(row)
        found[split] = evaluation
        found |= {f"{split}/{name}": Evaluation(task.scores_of(sets[name]), sets[name]) for name in sorted(sets)}
    return found


def scores_in(evaluations: Evaluations) -> dict[str, dict[str, float]]:
    return {name: evaluation.scores for name, evaluation in evaluations.items()}


def predictions_in(evaluations: Evaluations) -> dict[str, list[Prediction]]:
    return {name: evaluation.predictions for name, evaluation in evaluations.items() if "/" not in name}


def results_of(task: RecipeTask, after: Evaluations, own: Mapping[str, Any]) -> dict[str, Any]:
    """``after`` has the sets too. ``own`` is what the job adds."""
    held_out = "test" if "test" in after else "valid"
    intervals = {name: task.interval(found.predictions) for name, found in after.items() if name.startswith(held_out)}
    spread = {name: [len(after[name].predictions), *ends] for name, ends in intervals.items() if ends}
    return {
        "metric": task.metric,
        "higher_is_better": task.higher_is_better,
        "train_seconds": 0.0,
        **own,
        "after": scores_in(after),
        "spread": {name: dict(zip(("examples", "low", "high"), row, strict=True)) for name, row in spread.items()},
        "data": task.counts(),
        "scored_on": {split: identity(task, split) for split in predictions_in(after)},
        **task.annotations(),
    }


def record_scores(
    folder: RunFolder, tracker: Tracker, task: RecipeTask, after: Evaluations, own: Mapping[str, Any]
) -> dict[str, Any]:
    """Finish a job that trains nothing."""
    results = results_of(task, after, own)
    row = {"step": own["steps"]} | flatten(results["after"], separator="/")
    folder.log(row)
    tracker.log(row)
    folder.finish(results, predictions_in(after))
    tracker.summarise(results, predictions_in(after))
    return results
