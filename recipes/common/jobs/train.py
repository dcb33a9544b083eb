"""One training job, from its config to its results."""

import logging
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core import InputError, fit
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ....core.training.loop import Outcome
from ....core.training.ranks import gather, on_rank_zero
from ..cli.commands import recipe_command, report_command, shortest_path, train_command
from ..cli.console import progress, say
from ..cli.job import Job, JobResult
from ..cli.keys import flatten
from ..cli.overrides import argument
from ..cli.plan import plan as describe_plan
from ..cli.summary import training_summary
from ..config import settings
from ..config.saved import to_yaml
from ..config.values import plain
from ..models.layers import check_compiler
from ..recipe import Recipe
from ..run.folder import RunFolder
from ..run.origin import JobSpec
from ..run.tracking import Tracker
from ..run.workspace import workspace
from .allocator import keep_freed_memory, return_freed_memory
from .memory import advice_on_memory, try_largest_batch
from .prepare import Prepared, prepare
from .train_checks import limiting_key, refuse_empty_average, refuse_random_start, standing_results
from .train_scores import note_scored_data, score_result, score_start

log = logging.getLogger(__name__)


def train(origin: JobSpec, job: Job, recipe: Recipe) -> JobResult:
    config = origin.config
    if config.trainer.shard:
        return_freed_memory()
    else:
        keep_freed_memory()
    with workspace(origin, job) as (device, tracker), advice_on_memory(config, training=True):
        settings.check_clipping(config.trainer, job.names("trainer.clip"))
        settings.check_early(config)
        check_compiler(config.trainer, device)
        found, damaged = on_rank_zero(lambda: _find_checkpoint(origin))
        if found is not None and not all(gather(found.is_dir())):
            raise InputError(f"Some ranks cannot see {found}. Keep the run on a disk that all nodes share.")
        run = prepare(config, recipe, job, Checkpoint.open(found) if found else None, device)
        ending = _Training(origin, job, recipe, run, tracker).carry_out(damaged)
        tracker.exit_code = ending.exit_code
        return ending


def _find_checkpoint(origin: JobSpec) -> tuple[Path | None, list[Path]]:
    """The one to resume, and any damaged ones after it."""
    if origin.source is None or store.is_checkpoint(origin.source):
        if origin.in_place:
            raise InputError(f"{origin.source} is a checkpoint, not a run folder. Choose another hydra.run.dir.")
        return origin.source, []
    found, damaged = RunFolder(origin.source).newest_intact()
    if found is None:
        log.info("%s has no checkpoint yet, so the run starts from step 0.", origin.source)
    return found, damaged if origin.in_place else []


@dataclass
class _Training:
    origin: JobSpec
    job: Job
    recipe: Recipe
    run: Prepared
    tracker: Tracker

    def carry_out(self, damaged: list[Path]) -> JobResult:
        origin, run, folder = self.origin, self.run, self.origin.folder
        task, plan, config, cache = run.task, run.plan, run.config, run.task.network.prefix
        step = plan.progress.step
        resume_command = self._resume_command()

        if results := standing_results(origin, run):
            say(f"This run finished at step {step}, and is unchanged. Raise {limiting_key(run)} to train on.")
            return self._conclude(results)
        refuse_random_start(run)
        refuse_empty_average(run)
        note_scored_data(origin, run)
        say(describe_plan(plan, task.describe(), cache.describe() if cache else None))
        if config.dry_run:
            return JobResult("dry run")

        log.info("Run folder: %s", shortest_path(folder.path))
        logged_steps = step - bool(plan.progress.unlogged)
        on_rank_zero(lambda: folder.begin(to_yaml(config), logged_steps, damaged))
        self.tracker.start(config)
        with advice_on_memory(config, training=True, resume=resume_command):
            try_largest_batch(task, plan)
            score_start(origin, run)
            outcome = self._fit()
        if cache and cache.hits + cache.misses:
            log.info("Encoder cache: %d outputs read, %d computed.", cache.hits, cache.misses)
        if not outcome.finished:
            cause = signal.Signals(outcome.signal).name if outcome.signal else "trainer.stop_at"
            say(f"Stopped by {cause}, and saved at step {outcome.step} of {plan.total}.\nNext: {resume_command}")
            return JobResult(f"stopped at step {outcome.step}", exit_code=outcome.signal and 128 + outcome.signal)
        if outcome.step < plan.total:
            say(f"Patience ran out at step {outcome.step}.")

        last = store.step_folder(folder.checkpoints, outcome.step)
        if (resume := plan.resume) and outcome.checkpoint is None and not origin.in_place:  # a branch with no step left
            on_rank_zero(lambda: shutil.copytree(resume.folder, last))
        with advice_on_memory(config, resume=resume_command):
            return self._conclude(score_result(run, outcome, last, folder, self.tracker))

    def _fit(self) -> Outcome:
        task, plan, folder = self.run.task, self.run.plan, self.origin.folder
        labels = {f"valid/{task.metric}": f"valid {task.metric.upper()}", f"valid_averaged/{task.metric}": "averaged"}
        remark = self._short_cuts()
        step = plan.progress.step
        valid_batches = task.batch_count("valid")
        with progress("step", plan.total, step) as update, self._resume_hint():

            def record(row: dict[str, float]) -> None:
                nonlocal step
                step = int(row["step"])
                folder.log(row)
                self.tracker.log(row)
                loss = f"loss {row['train/loss']:.3f}"
                if scores := [f"{label} {row[key]:.1f}" for key, label in labels.items() if key in row]:
                    log.info("step %d/%d  %s  %s", step, plan.total, loss, "  ".join([*scores, *remark]))
                else:
                    update(step, loss)

            return fit(
                task,
                plan.optimizer,
                plan.options,
                schedule=settings.schedule(self.run.config),
                freezing=plan.freezing,
                average=plan.average,
                folder=folder.checkpoints,
                files=self.run.files(),
                resume=plan.resume,
                seed=plan.seed,
                data_id=plan.data_id,
                log=record,
                validating=lambda done: update(step + 1, f"validating {done}/{valid_batches}"),
                sharding=plan.sharding,
            )

    def _short_cuts(self) -> list[str]:
        """A remark for the validation scores in the log, where they are not taken as the final ones are."""
        now = flatten(plain(self.run.config))
        cuts = ", ".join(f"{key}={str(now[key]).lower()}" for key in self.run.config.reported_keys())
        return [f"(a quick estimate with {cuts}, so the final score may differ)"] if cuts else []

    def _conclude(self, results: dict[str, Any]) -> JobResult:
        folder = self.origin.folder.path
        say(training_summary(results))
        say(f"Weights: {shortest_path(folder / results['checkpoint'])}")
        if self.job.sweep is None:
            use = self.recipe.inference
            sample = use and use.sample(self.run.config, self.run.task.corpus)
            say(f"{'Report' if sample else 'Next'}: {report_command(folder)}")
            if use and sample:
                given = argument(use.usage.partition("=")[0], shortest_path(Path(sample)))
                say(f"Next: {recipe_command(self.job.task, use.name)} {argument('run', shortest_path(folder))} {given}")
        return JobResult("finished", results)

    @contextmanager
    def _resume_hint(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError, KeyboardInterrupt):
            if saved := store.list_checkpoints(self.origin.folder.checkpoints):
                log.info("%s stands. To continue from it: %s", saved[-1].name, self._resume_command())
            raise

    def _resume_command(self) -> str:
        return f"{train_command(self.job.task)} {argument('resume', shortest_path(self.origin.folder.path))}"
