"""One training job, from its config to its results."""

import json
import logging
import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ...core import InputError, evaluate, fit, store
from ...core.distributed import on_first, pick_device, process_group
from ...core.errors import located
from ...core.evaluation import Evaluation
from ...core.loop import Outcome
from . import settings
from .console import progress, say
from .job import Ending, Job
from .launch import program, shortest_path
from .origin import Origin, read_notes, to_yaml
from .overrides import argument
from .plan import plan, summary
from .prepare import Prepared, prepare
from .recipe import BuildTask
from .run_folder import CONFIG, NOTES, RunFolder
from .tracking import Tracker

log = logging.getLogger(__name__)


def train(origin: Origin[Any], job: Job, build: BuildTask) -> Ending:
    with located("trainer."):
        device = pick_device(origin.config.trainer.device)
    with process_group(device), ExitStack() as held:
        # Each rank has named a folder after its own clock. The first rank's is the run's.
        origin.folder = RunFolder(on_first(lambda: origin.folder.path))
        if job.timestamped and origin.source == job.folder.resolve():
            origin.source = origin.folder.path
        on_first(lambda: _claim(origin, held))
        tracker = Tracker(origin.config, job, origin.folder.path)
        status = 1
        try:
            settings.check_early(origin.config)
            found, damaged = on_first(lambda: _find_checkpoint(origin))
            checkpoint = None if found is None else store.Stored(found)
            notes = read_notes(checkpoint, job)
            run = prepare(origin.config, build, checkpoint, device)
            ending = _Training(origin, job, run, tracker, notes).carry_out(checkpoint, damaged)
            status = ending.exit_code
            return ending
        except (InputError, OSError):
            # A job that fails while it is set up must still show in its sweep's W&B group.
            if job.sweep is not None and not tracker.started and not origin.config.dry_run:
                tracker.start()
            raise
        finally:
            tracker.finish(status)


def _claim(origin: Origin[Any], held: ExitStack) -> None:
    if not origin.config.dry_run:
        held.enter_context(origin.folder.locked())
        if not origin.in_place:
            origin.folder.refuse_if_used()


def _find_checkpoint(origin: Origin[Any]) -> tuple[Path | None, list[Path]]:
    if origin.source is None or store.is_checkpoint(origin.source):
        if origin.in_place:
            raise InputError(f"{origin.source} is a checkpoint, not a run folder. Choose another hydra.run.dir.")
        return origin.source, []
    found, damaged = RunFolder(origin.source).newest_intact()
    if found is None:
        log.info("%s has no checkpoint yet, so the run starts from step 0.", origin.source)
    return found, damaged if origin.in_place else []


class _Training:
    def __init__(self, origin: Origin[Any], job: Job, run: Prepared, tracker: Tracker, notes: dict[str, Any]) -> None:
        self.origin, self.job, self.run, self.tracker, self.notes = origin, job, run, tracker, notes
        self.folder, self.config, self.task = origin.folder, origin.config, run.task
        self.splits = [split for split in ("valid", "test") if run.task.batch_count(split)]

    def carry_out(self, checkpoint: store.Stored | None, damaged: list[Path]) -> Ending:
        run, folder = self.run, self.folder
        if run.step >= run.total and self.origin.in_place and (results := on_first(folder.read_results)):
            say(f"This run finished at step {run.step}, and is unchanged. Raise trainer.epochs to train on.")
            return self._conclude(results)
        say(plan(run))
        if self.config.dry_run:
            return Ending("dry run")
        log.info("Run folder: %s", shortest_path(folder.path))
        on_first(lambda: folder.begin(to_yaml(self.config), run.step, damaged))
        self.tracker.start()
        if run.pretrained:
            with self.task.as_given():
                scores = {split: self._score(split, "before training").scores for split in self.splits}
            self.notes["before"] = {split: [self.task.fingerprint(split), scores[split]] for split in scores}
        outcome = self._fit()
        if not outcome.finished:
            cause = signal.Signals(outcome.signal).name if outcome.signal else "trainer.stop_at"
            say(f"Stopped by {cause}, and saved at step {outcome.step} of {run.total}.\nNext: {self._resume_command()}")
            return Ending(f"stopped at step {outcome.step}", exit_code=outcome.signal and 128 + outcome.signal)
        final = store.step_folder(folder.checkpoints, outcome.step)
        if checkpoint is not None and outcome.checkpoint is None and not self.origin.in_place:
            on_first(lambda: shutil.copytree(checkpoint.folder, final))
        return self._conclude(self._results(outcome, final))

    def _fit(self) -> Outcome:
        run, key = self.run, f"valid/{self.task.metric}"
        files = {CONFIG: to_yaml(self.config).encode(), NOTES: json.dumps(self.notes).encode(), **self.task.files()}
        with progress("step", run.total, run.step) as update, self._resume_hint():

            def record(row: dict[str, float]) -> None:
                self.folder.log(row)
                self.tracker.log(row)
                loss = f"loss {row['train/loss']:.3f}"
                update(int(row["step"]), loss)
                if key in row:
                    log.info(
                        "step %d/%d  %s  valid %s %.1f",
                        row["step"],
                        run.total,
                        loss,
                        self.task.metric.upper(),
                        row[key],
                    )

            return fit(
                self.task,
                run.optimizer,
                run.options,
                schedule=settings.schedule(self.config),
                freezing=run.freezing,
                folder=self.folder.checkpoints,
                files=files,
                resume=run.restored,
                seed=self.config.seed,
                data_id=run.data_id,
                log=record,
            )

    @contextmanager
    def _resume_hint(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError, KeyboardInterrupt):
            if saved := store.list_checkpoints(self.folder.checkpoints):
                log.info("%s stands. To continue from it: %s", saved[-1].name, self._resume_command())
            raise

    def _score(self, split: str, when: str) -> Evaluation:
        with progress(f"scoring {split} {when}", self.task.batch_count(split)) as update:
            precision = self.run.options.precision
            return evaluate(self.task, split, precision=precision, report=lambda done: update(done, ""))

    def _results(self, outcome: Outcome, final: Path) -> dict[str, Any]:
        after = {"valid": outcome.validation} if outcome.validation else {}
        after |= {split: self._score(split, "after training") for split in self.splits if split not in after}
        # A score taken on data that a resume has since replaced is no basis for comparison.
        earlier = self.notes.get("before", {})
        before = {s: earlier[s][1] for s in self.splits if s in earlier and earlier[s][0] == self.task.fingerprint(s)}
        results = {
            "metric": self.task.metric,
            "steps": outcome.step,
            "skipped_steps": outcome.skipped,
            "train_seconds": round(outcome.seconds, 3),
            "checkpoint": final.relative_to(self.folder.path).as_posix(),
            "before": before or None,
            "after": {split: evaluation.scores for split, evaluation in after.items()},
            "data": self.task.counts(),
        }
        predictions = {split: evaluation.predictions for split, evaluation in after.items()}
        on_first(lambda: self.folder.finish(results, predictions))
        self.tracker.summarise(results, predictions)
        return results

    def _conclude(self, results: dict[str, Any]) -> Ending:
        epochs = self.config.trainer.epochs * 2
        longer = (
            f"trainer.max_steps={results['steps'] * 2}" if self.config.trainer.max_steps else f"trainer.epochs={epochs}"
        )
        say(summary(results, self.task.higher_is_better))
        say(f"Weights: {shortest_path(self.folder.path / results['checkpoint'])}")
        say(f"Next: {self._resume_command()} {longer}")
        return Ending("finished", results, self.task.higher_is_better)

    def _resume_command(self) -> str:
        return f"{program(self.job.task)} {argument('resume', shortest_path(self.folder.path))}"
