"""One training job, from its config to its results."""

import json
import logging
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core import InputError, fit, load_weights, save_checkpoint
from ....core.errors import some
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ....core.training.evaluation import Evaluation
from ....core.training.loop import Outcome
from ....core.training.options import Progress
from ....core.training.ranks import gather, on_rank_zero
from ..cli.commands import recipe_command, report_command, shortest_path, train_command
from ..cli.console import progress, say
from ..cli.job import Job, JobResult
from ..cli.keys import flatten
from ..cli.overrides import argument
from ..cli.plan import plan
from ..cli.summary import training_summary
from ..config import settings
from ..config.saved import CONFIG, NOTES, SourceRun, to_yaml
from ..config.values import changed, plain
from ..models.layers import check_compiler
from ..recipe import Recipe
from ..run.folder import RunFolder
from ..run.origin import JobSpec
from ..run.results import (
    is_better,
    predictions_in,
    reporting,
    results_of,
    score,
    scored_splits,
    scores_in,
    scoring_keys,
    scoring_settings,
    stored_evaluations,
    with_sets,
)
from ..run.starting_scores import starting_scores
from ..run.tracking import Tracker
from ..run.workspace import workspace
from .allocator import keep_freed_memory, return_freed_memory
from .prepare import Prepared, prepare

log = logging.getLogger(__name__)

#: Keys that may differ between the machines that a run meets, and ask for nothing new.
_OF_THE_MACHINE: tuple[str, ...] = ("trainer.device", "data.workers")
_OF_SCORING = ("data.valid", "data.test", "data.root", "data.columns", "data.skip_bad", "data.batch_")


def train(origin: JobSpec, job: Job, recipe: Recipe) -> JobResult:
    if origin.config.trainer.shard:
        return_freed_memory()
    else:
        keep_freed_memory()
    with workspace(origin, job) as (device, tracker):
        settings.check_clipping(origin.config.trainer, job.names("trainer.clip"))
        settings.check_early(origin.config)
        check_compiler(origin.config.trainer, device)
        found, damaged = on_rank_zero(lambda: _find_checkpoint(origin))
        if found is not None and not all(gather(found.is_dir())):
            raise InputError(f"Some ranks cannot see {found}. Keep the run on a disk that all nodes share.")
        checkpoint = None if found is None else Checkpoint.open(found)
        notes = _notes(checkpoint, job)
        prepared = prepare(origin.config, recipe, checkpoint, device, skip_named=job.names("keymap.skip"))
        ending = _Training(origin, job, recipe, prepared, tracker, notes).carry_out(checkpoint, damaged)
        tracker.exit_code = ending.exit_code
        return ending


def _find_checkpoint(origin: JobSpec) -> tuple[Path | None, list[Path]]:
    if origin.source is None or store.is_checkpoint(origin.source):
        if origin.in_place:
            raise InputError(f"{origin.source} is a checkpoint, not a run folder. Choose another hydra.run.dir.")
        return origin.source, []
    found, damaged = RunFolder(origin.source).newest_intact()
    if found is None:
        log.info("%s has no checkpoint yet, so the run starts from step 0.", origin.source)
    return found, damaged if origin.in_place else []


def _notes(checkpoint: Checkpoint | None, job: Job) -> dict[str, Any]:
    """What the checkpoint records of its run besides the config; for a new run, a first record."""
    named = job.settings().get("experiment")
    stored = SourceRun.open(checkpoint.folder) if checkpoint else None
    notes = {"experiment": named, **(stored.notes if stored else {})}
    if checkpoint and named not in (None, notes["experiment"]):
        raise InputError(
            f"A resume cannot switch to the experiment {named}. Give the keys to change, "
            f"or start that experiment from these weights with {argument('init', checkpoint.folder)}"
        )
    return notes | {"recipe": job.task}


@dataclass
class _Training:
    origin: JobSpec
    job: Job
    recipe: Recipe
    prepared: Prepared
    tracker: Tracker
    notes: dict[str, Any]

    def __post_init__(self) -> None:
        self.folder = self.origin.folder
        self.config = self.prepared.config
        self.task = self.prepared.task
        self.splits = scored_splits(self.task)

    def carry_out(self, checkpoint: Checkpoint | None, damaged: list[Path]) -> JobResult:
        run = self.prepared.run
        step = run.progress.step
        if step > run.total:
            raise InputError(f"trainer.max_steps={run.total} is behind the run, which is at step {step}. Raise it.")
        results = on_rank_zero(self.folder.read_results) if run.is_over and self.origin.in_place else None
        if run.is_over:
            self._refuse_idle_changes(is_scored=bool(results))
        if results and not self._is_outdated(results):
            say(f"This run finished at step {step}, and is unchanged. Raise {self._limit()} to train on.")
            return self._conclude(results)
        self._refuse_random_start(checkpoint)
        self._refuse_empty_average()
        self._note_data()
        say(plan(run, self.task.describe(), self.task.network.prefix.describe() if self.task.network.prefix else None))
        if self.config.dry_run:
            return JobResult("dry run")
        log.info("Run folder: %s", shortest_path(self.folder.path))
        logged = step - bool(run.progress.unlogged)
        on_rank_zero(lambda: self.folder.begin(to_yaml(self.config), logged, damaged))
        self.tracker.start(self.config)
        self._note_start(checkpoint)
        outcome = self._fit()
        if (cache := self.task.network.prefix) is not None and cache.hits + cache.misses:
            log.info("Encoder cache: %d outputs read, %d computed.", cache.hits, cache.misses)
        if not outcome.finished:
            cause = signal.Signals(outcome.signal).name if outcome.signal else "trainer.stop_at"
            say(f"Stopped by {cause}, and saved at step {outcome.step} of {run.total}.\nNext: {self._resume_command()}")
            return JobResult(f"stopped at step {outcome.step}", exit_code=outcome.signal and 128 + outcome.signal)
        last = store.step_folder(self.folder.checkpoints, outcome.step)
        if checkpoint is not None and outcome.checkpoint is None and not self.origin.in_place:
            on_rank_zero(lambda: shutil.copytree(checkpoint.folder, last))
        return self._conclude(self._results(outcome, last))

    def _limit(self) -> str:
        """The key that has ended the run."""
        run = self.prepared.run
        if run.progress.step < run.total:
            return "trainer.patience"
        return "trainer.max_steps" if self.config.trainer.max_steps else "trainer.epochs"

    def _refuse_idle_changes(self, is_scored: bool) -> None:
        """With no step left, a change can act only on scores that are still to be taken."""
        effective = _OF_THE_MACHINE if is_scored else (*_OF_THE_MACHINE, *_OF_SCORING, *scoring_keys(self.config))
        if not is_scored:
            effective += (self._limit(),)  # lowered, to end the run here
        if idle := [key for key in self.origin.changed if not key.startswith(effective)]:
            raise InputError(
                f"No step is left after step {self.prepared.run.progress.step}, so changing {some(idle, 6)} would do "
                f"nothing. To train on, raise {self._limit()}. To score the run otherwise, use evaluate.py."
            )

    def _refuse_random_start(self, checkpoint: Checkpoint | None) -> None:
        task, _, kind = str(self.notes["experiment"]).rpartition("/")
        if kind == "finetune" and checkpoint is None and not self._has_starting_weights():
            raise InputError(
                "There is nothing to fine-tune: this model starts from random weights. "
                f"Give init=RUN, or train from scratch with +experiment={task}/pretrain."
            )

    def _has_starting_weights(self) -> bool:
        return (self.prepared.start or {}).get("source") is not None

    def _refuse_empty_average(self) -> None:
        run = self.prepared.run
        if run.average is None or run.average.updates or run.is_over:
            return
        start, every = self.config.average.start, self.config.average.every
        first = start + every * (max(run.progress.step - start, 0) // every + 1)
        if first > run.total:
            raise InputError(
                f"The running average would stay empty: its first update is at step {first}, and the run ends at step "
                f"{run.total}. Lower average.start or average.every, or pass average=none."
            )

    def _is_outdated(self, results: dict[str, Any]) -> bool:
        """Whether the files that a finished run was scored on now hold something else."""
        stale = [split for split, data in results.get("scored_on", {}).items() if not self._is_scored_on(data, split)]
        if stale:
            log.info("The %s data has changed since this run was scored, so it is scored again.", " and ".join(stale))
        return bool(stale)

    def _is_scored_on(self, stored: object, name: str) -> bool:
        split = name.partition("/")[0]
        return split in self.splits and stored == self.task.split_hash(split)

    def _note_data(self) -> None:
        """Earlier checkpoints compete for best only if they were validated alike, and still fit the model."""
        run = self.prepared.run
        unlike = ("keymap.", "tokenizer.", *self.config.inference_keys())
        causes = [key for key in self.origin.changed if key.startswith(unlike)]
        if "data" in self.notes and not self._is_scored_on(self.notes["data"]["valid"], "valid"):
            causes = causes or ["the valid set"]
        if causes and run.resume and run.progress.saved and not run.is_over:
            log.info("After a change of %s, earlier checkpoints no longer compete for best.", some(causes, 3))
            stored = Progress(**run.resume.state["progress"])
            stored.forget_scores()
            run.resume.state["progress"].update(saved=stored.saved, idle=stored.idle)
        self.notes["data"] = {split: self.task.split_hash(split) for split in self.splits}

    def _note_start(self, checkpoint: Checkpoint | None) -> None:
        """The starting model's scores and predictions. A branch has those of the run that it comes from."""
        if checkpoint is None and self._has_starting_weights():
            before = starting_scores(self.task, changed(self.config, self.config.reported_keys()))
            data = self.notes["data"]
            self.notes["before"] = {name: [data[name.partition("/")[0]], of.scores] for name, of in before.items()}
            on_rank_zero(lambda: self.folder.write_predictions(predictions_in(before), "before"))
        elif checkpoint and not self.origin.in_place:
            on_rank_zero(lambda: self.folder.take_starting_predictions(RunFolder(checkpoint.folder.parent.parent)))

    def _files(self) -> dict[str, bytes]:
        records = {NOTES: self.notes, store.ORIGIN: self.prepared.start}
        own = {name: json.dumps(record).encode() for name, record in records.items() if record}
        return {CONFIG: to_yaml(self.config).encode(), **own, **self.task.network.files()}

    def _fit(self) -> Outcome:
        run = self.prepared.run
        metric = self.task.metric
        labels = {f"valid/{metric}": f"valid {metric.upper()}", f"valid_averaged/{metric}": "averaged"}
        remark = self._short_cuts()
        step = run.progress.step
        with progress("step", run.total, run.progress.step) as update, self._resume_hint():

            def record(row: dict[str, float]) -> None:
                nonlocal step
                step = int(row["step"])
                self.folder.log(row)
                self.tracker.log(row)
                loss = f"loss {row['train/loss']:.3f}"
                if scores := [f"{label} {row[key]:.1f}" for key, label in labels.items() if key in row]:
                    log.info("step %d/%d  %s  %s", row["step"], run.total, loss, "  ".join([*scores, *remark]))
                else:
                    update(step, loss)

            def validating(done: int) -> None:
                update(step + 1, f"validating {done}/{batches}")

            batches = self.task.batch_count("valid")
            return fit(
                self.task,
                run.optimizer,
                run.options,
                schedule=settings.schedule(self.config),
                freezing=run.freezing,
                average=run.average,
                folder=self.folder.checkpoints,
                files=self._files(),
                resume=run.resume,
                seed=run.seed,
                data_id=run.data_id,
                log=record,
                validating=validating,
                sharding=run.layout,
            )

    def _short_cuts(self) -> list[str]:
        """A remark for the validation scores in the log, where they are not taken as the final ones are."""
        now = flatten(plain(self.config))
        cuts = ", ".join(f"{key}={str(now[key]).lower()}" for key in self.config.reported_keys())
        return [f"(a quick estimate with {cuts}, so the final score may differ)"] if cuts else []

    @contextmanager
    def _resume_hint(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError, KeyboardInterrupt):
            if saved := store.list_checkpoints(self.folder.checkpoints):
                log.info("%s stands. To continue from it: %s", saved[-1].name, self._resume_command())
            raise

    def _score_all(self, valid: Evaluation | None) -> dict[str, Evaluation]:
        task = reporting(self.task, self.config)
        known = {} if self.config.reported_keys() else {"valid": valid}
        return with_sets(task, {s: known.get(s) or score(task, s, self.config.trainer.precision) for s in self.splits})

    def _results(self, outcome: Outcome, last: Path) -> dict[str, Any]:
        final = outcome.best or last
        if outcome.step < self.prepared.run.total:
            say(f"Patience ran out at step {outcome.step}.")
        if outcome.best:
            load_weights(self.task.model, final)
        after = self._score_all(None if outcome.best else outcome.validation)
        average = self.prepared.run.average
        extra = {}
        if average is not None and average.updates:
            with average.applied():
                found = {"live": after, "averaged": self._score_all(outcome.averaged)}
                if is_better(self.task, found["averaged"]["valid"], after["valid"]):
                    after = found["averaged"]
                    final = self.folder.averaged
                    on_rank_zero(
                        lambda: save_checkpoint(final, self.task.model, step=outcome.step, files=self._files())
                    )
            extra = {"candidates": {kind: scores_in(splits) for kind, splits in found.items()}}
        elif average is not None:
            log.info("The run ended before the first update of its running average.")
        # A score taken on data that a resume has since replaced is no basis for comparison.
        earlier = self.notes.get("before", {})
        comparable = {name: scores for name, (data, scores) in earlier.items() if self._is_scored_on(data, name)}
        before = on_rank_zero(lambda: stored_evaluations(self.folder, comparable, "before"))
        own = {
            "steps": outcome.step,
            "skipped_steps": outcome.skipped,
            "train_seconds": round(outcome.seconds, 3),
            "checkpoint": final.relative_to(self.folder.path).as_posix(),
            "scored_with": scoring_settings(self.config),
        }
        results = results_of(self.task, after, before, own | extra)
        predictions = predictions_in(after)
        on_rank_zero(lambda: self.folder.finish(results, predictions))
        self.tracker.summarise(results, predictions)
        return results

    def _conclude(self, results: dict[str, Any]) -> JobResult:
        say(training_summary(results))
        say(f"Weights: {shortest_path(self.folder.path / results['checkpoint'])}")
        if self.job.sweep is None:
            use = self.recipe.inference
            sample = use and use.sample(self.config, self.task.corpus)
            say(f"{'Report' if sample else 'Next'}: {report_command(self.folder.path)}")
            if use and sample:
                run = argument("run", shortest_path(self.folder.path))
                given = argument(use.usage.partition("=")[0], shortest_path(Path(sample)))
                say(f"Next: {recipe_command(self.job.task, use.name)} {run} {given}")
        return JobResult("finished", results)

    def _resume_command(self) -> str:
        return f"{train_command(self.job.task)} {argument('resume', shortest_path(self.folder.path))}"
