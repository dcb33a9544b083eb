"""One evaluation job: score a trained or published model, as a run of its own."""

from typing import Any

from ....core.storage.stored import Checkpoint
from ..cli.commands import report_command, shortest_path
from ..cli.console import say, table
from ..cli.job import Ending, Job
from ..config.saved import to_yaml
from ..recipe import BuildTask
from ..run.origin import Origin
from ..run.workspace import record_scores, score, scored_splits, workspace
from .infer import load_task


def evaluate_model(origin: Origin, job: Job, build: BuildTask) -> Ending:
    config = origin.config
    splits = [split for split in ("valid", "test") if job.names(f"data.{split}") and getattr(config.data, split)]
    with workspace(origin, job) as (device, tracker):
        task = load_task(config, origin.source, build, splits or ("valid", "test"), device)
        say("\n".join([*task.describe(), ""]))
        if config.dry_run:
            return Ending("dry run")
        origin.folder.write_config(to_yaml(config))
        tracker.start(config)
        after = {split: score(task, split, config.trainer.precision) for split in scored_splits(task)}
        for evaluation in after.values():
            evaluation.scores.update(task.details(evaluation.predictions))
        step = Checkpoint.open(origin.source).step if origin.source else 0
        own = {"steps": step, "checkpoint": str(origin.source or config.model.name), "before": None}
        results = record_scores(origin.folder, tracker, task, after, own)
        say(f"{_summary(results)}\nResults: {shortest_path(origin.folder.results)}")
        if job.sweep is None:
            say(f"Next: {report_command(origin.folder.path)}")
        return Ending("finished", results)


def _summary(results: dict[str, Any]) -> str:
    metric = results["metric"]
    after = results["after"]
    bounds = f"{metric}_low", f"{metric}_high"
    rows = [["", *after]]
    for name in next(iter(after.values())):
        if name not in bounds:
            values = [scores[name] for scores in after.values()]
            rows.append([name, *(f"{value:.2f}" if isinstance(value, float) else str(value) for value in values)])
        if name == metric and all(bounds[0] in scores for scores in after.values()):
            rows.append(["  95% interval", *(f"{s[bounds[0]]:.2f} to {s[bounds[1]]:.2f}" for s in after.values())])
    signatures = [f"{name}: {text}" for name, text in results.get("signature", {}).items()]
    return "\n".join([table(rows, right=[1, 2]), *signatures])
