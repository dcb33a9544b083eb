"""One training job, from its config to its results."""

import json
import logging
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ....core import InputError, fit, save_checkpoint
from ....core.storage import store
from ....core.training.evaluation import Evaluation
from ....core.training.loop import Outcome
from ....core.training.ranks import gather, on_first
from ....core.training.start import forget_scores
from ..cli.commands import recipe_command, report_command, shortest_path, train_command
from ..cli.console import progress, say
from ..cli.job import Ending, Job
from ..cli.overrides import argument
from ..cli.plan import plan, summary
from ..config import settings
from ..models.layers import check_compiler
from ..recipe import BuildTask
from ..run.folder import CONFIG, NOTES, RunFolder
from ..run.origin import Origin, read_notes, to_yaml
from ..run.starting_scores import starting_scores
from ..run.tracking import Tracker
from ..run.workspace import is_better, results_of, score, scored_splits, workspace
from .allocator import keep_freed_memory
from .prepare import Prepared, prepare

log = logging.getLogger(__name__)


def train(origin: Origin[Any], job: Job, build: BuildTask) -> Ending:
    keep_freed_memory()
    with workspace(origin, job) as (device, tracker):
        settings.check_clipping(origin.config.trainer, job.names("trainer.clip"))
        settings.check_early(origin.config)
        check_compiler(origin.config.trainer, device)
        found, damaged = on_first(lambda: _find_checkpoint(origin))
        if found is not None and not all(gather(found.is_dir())):
            raise InputError(f"Some ranks cannot see {found}. Keep the run on a disk that all nodes share.")
        checkpoint = None if found is None else store.Stored(found)
        notes = read_notes(checkpoint, job.settings().get("experiment"))
        run = prepare(origin.config, build, checkpoint, device, skip_named=job.names("keymap.skip"))
        ending = _Training(origin, job, run, tracker, notes).carry_out(checkpoint, damaged)
        tracker.exit_code = ending.exit_code
        return ending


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
        self.splits = scored_splits(run.task)

    def carry_out(self, checkpoint: store.Stored | None, damaged: list[Path]) -> Ending:
        run, folder = self.run, self.folder
        if run.step >= run.total and self.origin.in_place and (results := on_first(folder.read_results)):
            longer = "trainer.max_steps" if self.config.trainer.max_steps else "trainer.epochs"
            say(f"This run finished at step {run.step}, and is unchanged. Raise {longer} to train on.")
            if self.origin.changed:
                log.warning("No step is left, so these changes were not applied: %s", ", ".join(self.origin.changed))
            return self._conclude(results)
        if run.step > run.total:
            raise InputError(f"trainer.max_steps={run.total} is behind the run, which is at step {run.step}. Raise it.")
        self._note_data()
        say(plan(run))
        if self.config.dry_run:
            return Ending("dry run")
        log.info("Run folder: %s", shortest_path(folder.path))
        on_first(lambda: folder.begin(to_yaml(self.config), run.step, damaged))
        self.tracker.start()
        if run.pretrained:
            before = starting_scores(self.task, self.config)
            self.notes["before"] = {split: [self.task.fingerprint(split), before[split]] for split in self.splits}
        outcome = self._fit()
        if (cache := self.task.cache) is not None and cache.hits + cache.misses:
            log.info("Encoder cache: %d outputs read, %d computed.", cache.hits, cache.misses)
        if not outcome.finished:
            cause = signal.Signals(outcome.signal).name if outcome.signal else "trainer.stop_at"
            say(f"Stopped by {cause}, and saved at step {outcome.step} of {run.total}.\nNext: {self._resume_command()}")
            return Ending(f"stopped at step {outcome.step}", exit_code=outcome.signal and 128 + outcome.signal)
        last = store.step_folder(folder.checkpoints, outcome.step)
        if checkpoint is not None and outcome.checkpoint is None and not self.origin.in_place:
            on_first(lambda: shutil.copytree(checkpoint.folder, last))
        return self._conclude(self._results(outcome, last))

    def _note_data(self) -> None:
        now = {split: self.task.fingerprint(split) for split in self.splits}
        if self.run.restored is not None and self.notes.get("data", now)["valid"] != now["valid"]:
            log.warning(
                "The valid set has changed, or how it is decoded, so earlier checkpoints no longer compete for best."
            )
            forget_scores(self.run.restored)
        self.notes["data"] = now

    def _files(self) -> dict[str, bytes]:
        records = {NOTES: self.notes, store.ORIGIN: self.run.start}
        own = {name: json.dumps(record).encode() for name, record in records.items() if record}
        return {CONFIG: to_yaml(self.config).encode(), **own, **self.task.files()}

    def _fit(self) -> Outcome:
        run, metric = self.run, self.task.metric
        labels = {f"valid/{metric}": f"valid {metric.upper()}", f"valid_averaged/{metric}": "averaged"}
        with progress("step", run.total, run.step) as update, self._resume_hint():

            def record(row: dict[str, float]) -> None:
                self.folder.log(row)
                self.tracker.log(row)
                loss = f"loss {row['train/loss']:.3f}"
                if scores := [f"{label} {row[key]:.1f}" for key, label in labels.items() if key in row]:
                    log.info("step %d/%d  %s  %s", row["step"], run.total, loss, "  ".join(scores))
                else:
                    update(int(row["step"]), loss)

            return fit(
                self.task,
                run.optimizer,
                run.options,
                schedule=settings.schedule(self.config),
                freezing=run.freezing,
                average=run.average,
                folder=self.folder.checkpoints,
                files=self._files(),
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

    def _score(self, split: str, known: Evaluation | None = None) -> Evaluation:
        return known or score(self.task, split, self.run.options.precision)

    def _score_all(self, valid: Evaluation | None) -> dict[str, Evaluation]:
        return {split: self._score(split, valid if split == "valid" else None) for split in self.splits}

    def _results(self, outcome: Outcome, last: Path) -> dict[str, Any]:
        after, final, average, extra = self._score_all(outcome.validation), last, self.run.average, {}
        if average is not None and average.updates:
            with average.applied():
                found = {"live": after, "averaged": self._score_all(outcome.averaged)}
                if is_better(self.task, found["averaged"]["valid"], after["valid"]):
                    after, final = found["averaged"], self.folder.averaged
                    on_first(lambda: save_checkpoint(final, self.task.model, step=outcome.step, files=self._files()))
            extra = {"candidates": {kind: {s: e.scores for s, e in splits.items()} for kind, splits in found.items()}}
        elif average is not None:
            log.warning("The running average is empty: average.start or average.every is past the run's end.")
        # A score taken on data that a resume has since replaced is no basis for comparison.
        earlier = self.notes.get("before", {})
        before = {s: earlier[s][1] for s in self.splits if s in earlier and earlier[s][0] == self.task.fingerprint(s)}
        own = {
            "steps": outcome.step,
            "skipped_steps": outcome.skipped,
            "train_seconds": round(outcome.seconds, 3),
            "checkpoint": final.relative_to(self.folder.path).as_posix(),
            "before": before or None,
        }
        results = results_of(self.task, after, own | extra)
        predictions = {split: evaluation.predictions for split, evaluation in after.items()}
        on_first(lambda: self.folder.finish(results, predictions))
        self.tracker.summarise(results, predictions)
        return results

    def _conclude(self, results: dict[str, Any]) -> Ending:
        say(summary(results))
        say(f"Weights: {shortest_path(self.folder.path / results['checkpoint'])}")
        if self.job.sweep is None:
            trial = self.task.trial()
            say(f"{'Report' if trial else 'Next'}: {report_command(self.folder.path)}")
            if trial:
                script, key, file = trial
                arguments = argument("run", shortest_path(self.folder.path)), argument(key, shortest_path(Path(file)))
                say(f"Next: {recipe_command(self.job.task, script)} {' '.join(arguments)}")
        return Ending("finished", results)

    def _resume_command(self) -> str:
        return f"{train_command(self.job.task)} {argument('resume', shortest_path(self.folder.path))}"
