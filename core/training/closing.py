"""What follows a step: its validation, its row of metrics and its checkpoint."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch.optim import Optimizer

from ..averaging.running_average import RunningAverage
from ..checkpoint import save_checkpoint
from ..errors import InputError, some
from ..names import Names
from ..storage import store
from ..storage.retention import best_first, prune
from .evaluation import Evaluation, evaluate_unless
from .options import FitOptions, Progress
from .ranks import current_shard, gather, on_first
from .signals import StopRequest
from .step import Stepper, seed_all
from .task import Task


@dataclass(frozen=True)
class Outputs:
    #: Where checkpoints go, each with ``files``.
    parent: Path | None
    files: Mapping[str, bytes]
    log: Callable[[dict[str, float]], None] | None
    #: Is told how many batches of a validation are done.
    validating: Callable[[int], None] | None = None


@dataclass
class Closer:
    task: Task[Any]
    optimizer: Optimizer
    options: FitOptions
    average: RunningAverage | None
    stepper: Stepper
    progress: Progress
    outputs: Outputs
    stop: StopRequest
    #: The signal that the ranks have agreed on, the last checkpoint, and the last step's validations.
    signal: int = 0
    checkpoint: Path | None = None
    scores: dict[str, Evaluation] = field(default_factory=dict)

    def close(self, row: dict[str, float], total: int, seed: tuple[int, ...]) -> None:
        progress = self.progress
        options = self.options
        validates = self._due(options.validate_every or options.save_every, total) and self.task.batch_count("valid")
        found = self._validate(seed) if validates else {}
        self.scores = found or {}
        progress.unlogged = row if found is None and self.outputs.parent else {}
        row = row | {f"{kind}/{name}": value for kind, of in self.scores.items() for name, value in of.scores.items()}
        score = row.get(f"valid/{self.task.metric}", math.nan)
        if found:
            progress.note_score(score, self.task.higher_is_better)
        if self.outputs.log and current_shard().rank == 0 and not progress.unlogged:
            self.outputs.log(row)
        if progress.step == total == progress.skipped:
            raise InputError(
                f"None of the {total} steps changed the model: the gradients were absent or not finite. "
                "Check that the loss depends on what trains; with fp16, run more steps or use bf16."
            )
        self.signal = int(max(gather(self.stop.signal)))
        is_due = self._due(options.save_every, total) and not progress.failing
        is_planned = is_due or progress.step in (total, options.stop_at) or self._is_out_of_patience()
        if self.outputs.parent and (is_planned or self.signal or (score == progress.best and not progress.failing)):
            progress.interim = [step for step in progress.interim if step != progress.step]
            progress.interim += [] if is_planned else [progress.step]
            self._save(self.outputs.parent, score)

    def best_checkpoint(self) -> Path | None:
        """The checkpoint that is best on valid, unless that is the last."""
        if not (parent := self.outputs.parent):
            return None
        ranked = best_first(self.progress.saved, self.task.higher_is_better)
        best = on_first(lambda: next(filter(Path.is_dir, (store.step_folder(parent, step) for step in ranked)), None))
        return None if best == store.step_folder(parent, self.progress.step) else best

    def _is_out_of_patience(self) -> bool:
        return self.progress.idle >= (self.options.patience or math.inf)

    def _due(self, every: int | None, total: int) -> bool:
        step = self.progress.step
        return step == total or (step % every == 0 if every else self.progress.position == 0)

    def _validate(self, seed: tuple[int, ...]) -> dict[str, Evaluation] | None:
        """The live weights' scores and any average's. None if a signal left no time for them."""

        def score() -> Evaluation | None:
            seed_all(*seed)
            precision = self.options.precision
            return evaluate_unless(self.stop.is_overdue, self.task, "valid", precision, self.outputs.validating)

        with self.stepper.gathered():
            if (live := score()) is None:
                return None
        if self.average is None or not self.average.updates:
            return {"valid": live}
        with self.average.applied():
            averaged = score()
        return None if averaged is None else {"valid": live, "valid_averaged": averaged}

    def _save(self, parent: Path, score: float) -> None:
        started = time.perf_counter()
        model = self.task.model
        progress = self.progress
        options = self.options
        folder = store.step_folder(parent, progress.step)
        progress.saved[progress.step] = score
        state = {"progress": asdict(progress), "scaler": self.stepper.scaler.state_dict()}
        keep_best = max(options.keep_best, 1)

        def write() -> None:
            if broken := [n for n, p in Names(model).parameters.items() if p.requires_grad and not p.isfinite().all()]:
                fault = f"{some(broken)} hold values that are not finite, so nothing was saved."
                raise InputError(f"{fault} Lower the rate.")
            files = self.outputs.files
            save_checkpoint(
                folder, model, self.optimizer, average=self.average, step=progress.step, state=state, files=files
            )
            prune(parent, progress.saved, progress.interim, options.keep_last, keep_best, self.task.higher_is_better)

        with self.stepper.gathered(to_save=True):
            on_first(write)
        progress.seconds += time.perf_counter() - started
        self.checkpoint = folder
