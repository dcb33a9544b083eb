"""Scoring a job's splits, and the content of results.json."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ....core import evaluate
from ....core.training.evaluation import Evaluation
from ....core.training.task import Prediction
from ..cli.console import progress
from ..cli.keys import flatten
from ..config.values import changed, plain
from ..schema import Config
from ..scoring import bootstrap, spread
from ..task import Task
from .comparing import Pair, compare, loops_in, paired
from .folder import RunFolder
from .tracking import Tracker

Evaluations = Mapping[str, Evaluation]


def scored_splits(task: Task) -> list[str]:
    return [split for split in ("valid", "test") if task.batch_count(split)]


def scoring_settings(config: Config) -> dict[str, Any]:
    """The settings that decide what given weights score in results.json."""
    reported = flatten(plain(changed(config, config.reported_keys())))
    wanted = scoring_keys(config)
    return {key: value for key, value in reported.items() if key.startswith(wanted) or key.endswith("language")}


def scoring_keys(config: Config) -> tuple[str, ...]:
    return *config.inference_keys(), "trainer.precision"


def reporting(task: Task, config: Config, trained: bool = True) -> Task:
    """The task as it is run for the scores in results.json."""
    return task.with_config(changed(config, config.reported_keys()), trained)


def score(task: Task, split: str, precision: str) -> Evaluation:
    with progress(f"scoring {split}", task.batch_count(split)) as update:
        return evaluate(task, split, precision=precision, report=lambda done: update(done, ""))


def is_better(task: Task, one: Evaluation, other: Evaluation) -> bool:
    gain = one.scores[task.metric] - other.scores[task.metric]
    return gain > 0 if task.higher_is_better else gain < 0


def is_surely_better(task: Task, one: Evaluation, other: Evaluation) -> bool:
    """By a one-sided, paired bootstrap test at the 5% level."""
    scores = bootstrap(task.scorer, *zip(*paired(one.predictions, other.predictions), strict=True)).scores
    gains = (scores[:, 0] - scores[:, 1]) * (1 if task.higher_is_better else -1)
    return bool((gains > 0).mean() >= 0.95)


def with_sets(task: Task, splits: Evaluations) -> dict[str, Evaluation]:
    """Each split, and after it each of its named sets, as in "test/calls"."""
    found = {}
    for split, evaluation in splits.items():
        sets: dict[str, list[Prediction]] = {}
        for row in evaluation.predictions:
            if "set" in row:
                sets.setdefault(row["set"], []).append(row)
        found[split] = evaluation
        found |= {f"{split}/{name}": evaluation_of(task, sets[name]) for name in sorted(sets)}
    return found


def evaluation_of(task: Task, rows: list[Prediction]) -> Evaluation:
    return Evaluation(task.scores(task.scorer.totals(rows)), rows)


def scores_in(evaluations: Evaluations) -> dict[str, dict[str, float]]:
    return {name: evaluation.scores for name, evaluation in evaluations.items()}


def predictions_in(evaluations: Evaluations) -> dict[str, list[Prediction]]:
    return {name: evaluation.predictions for name, evaluation in evaluations.items() if "/" not in name}


def results_of(task: Task, after: Evaluations, before: Evaluations, own: Mapping[str, Any]) -> dict[str, Any]:
    """Both have the sets too, and ``before`` may lack splits or their predictions. ``own`` is what the job adds."""
    return {
        "metric": task.metric,
        "higher_is_better": task.higher_is_better,
        "train_seconds": 0.0,
        **own,
        "before": scores_in(before) or None,
        "after": scores_in(after),
        "change": changes(task, after, before),
        **_statistics(task, after, before),
        "data": task.corpus.counts(),
        "scored_on": {split: task.split_hash(split) for split in predictions_in(after)},
        **task.scorer.annotations(),
    }


def changes(task: Task, after: Evaluations, other: Evaluations) -> dict[str, Any]:
    """By split, the difference from another model and its paired interval."""
    return {name: asdict(compare(task.scorer, pairs)) for name in after if (pairs := _pairs(name, after, other))}


def _statistics(task: Task, after: Evaluations, before: Evaluations) -> dict[str, dict[str, Any]]:
    """How far the scores can be trusted: their intervals, and the part that loops play."""
    found: dict[str, dict[str, Any]] = {"spread": {}, "loops": {}}
    for name, evaluation in after.items():
        if (rows := evaluation.predictions) and name.startswith("test" if "test" in after else "valid"):
            found["spread"][name] = spread(task.scorer, rows)
        if loops := loops_in(task.scorer, rows, _pairs(name, after, before)):
            found["loops"][name] = loops
    return found


def _pairs(name: str, after: Evaluations, other: Evaluations) -> list[Pair]:
    """Empty unless the other model has a prediction for each example of that split."""
    pairs = paired(other[name].predictions, after[name].predictions) if name in other else []
    return pairs if len(pairs) == len(after[name].predictions) else []


def stored_evaluations(folder: RunFolder, scores: Mapping[str, dict[str, float]], when: str) -> dict[str, Evaluation]:
    """The scores of splits and sets, each with whatever predictions the folder has for it."""
    return {name: Evaluation(own, [*folder.read_predictions(name, when)]) for name, own in scores.items()}


def record_scores(
    folder: RunFolder,
    tracker: Tracker,
    task: Task,
    after: Evaluations,
    before: Evaluations,
    own: Mapping[str, Any],
) -> dict[str, Any]:
    """Finish a job that trains nothing."""
    results = results_of(task, after, before, own)
    row = {"step": own["steps"]} | flatten(results["after"], separator="/")
    folder.log(row)
    tracker.log(row)
    folder.write_predictions(predictions_in(before), "before")
    folder.finish(results, predictions_in(after))
    tracker.summarise(results, predictions_in(after))
    return results
