"""One evaluation job: score a trained or published model, as a run of its own."""

from ....core.errors import InputError
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ..cli.commands import report_command, shortest_path
from ..cli.console import say
from ..cli.job import Job, JobResult
from ..cli.summary import evaluation_summary
from ..config.saved import to_yaml
from ..recipe import Recipe
from ..run import starting_weights
from ..run.origin import JobSpec
from ..run.results import record_scores, score, scored_splits, with_sets
from ..run.starting_scores import starting_scores
from ..run.workspace import workspace
from ..scoring import spread
from .infer import load_task
from .memory import advice_on_memory


def evaluate_model(origin: JobSpec, job: Job, recipe: Recipe) -> JobResult:
    config = origin.config
    splits = [split for split in ("valid", "test") if job.names(f"data.{split}") and getattr(config.data, split)]
    record = Checkpoint.open(origin.source).record(store.ORIGIN) if origin.source else None
    if config.baseline and (not record or record["source"] is None or record.get("new") or record["skip"]):
        raise InputError(
            "baseline=true needs a run that started from a whole trained model. To set another model beside this "
            "one, evaluate each and give both folders to tools/compare.py."
        )
    with workspace(origin, job) as (device, tracker), advice_on_memory(config):
        task = load_task(config, origin.source, recipe, splits or ("valid", "test"), device)
        say("\n".join([*task.describe(), ""]))
        if config.dry_run:
            return JobResult("dry run")
        origin.folder.write_config(to_yaml(config))
        tracker.start(config)
        after = with_sets(task, {split: score(task, split, config.trainer.precision) for split in scored_splits(task)})
        for evaluation in after.values():
            interval = spread(task.scorer, evaluation.predictions)
            evaluation.scores.update(task.scorer.details(evaluation.predictions))
            evaluation.scores.update({f"{task.metric}_{end}": interval[end] for end in ("low", "high")})
        step = Checkpoint.open(origin.source).step if origin.source else 0
        own = {"steps": step, "checkpoint": str(origin.source or config.model.name)}
        before = {}
        if config.baseline:
            assert origin.source is not None
            starting_weights.reload(task.network, Checkpoint.open(origin.source), "baseline=true")
            before = starting_scores(task, config)
        results = record_scores(origin.folder, tracker, task, after, before, own)
        say(f"{evaluation_summary(results)}\nResults: {shortest_path(origin.folder.results)}")
        if job.sweep is None:
            say(f"Next: {report_command(origin.folder.path)}")
        return JobResult("finished", results)
