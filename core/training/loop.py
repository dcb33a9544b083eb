"""The training loop. It knows a Task, and nothing of what the task is about."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.optim import Optimizer

from ..averaging.running_average import RunningAverage
from ..checkpoint import Restored
from ..errors import InputError, some
from ..freezing.holds import check_unchanged
from ..freezing.stages import FreezeSchedule
from ..names import Names
from ..optim.schedule import Schedule
from ..storage import store
from .closing import Closer, Outputs
from .evaluation import Evaluation
from .options import FitOptions
from .ranks import add_up, current_shard, gather, on_first
from .sharding import Layout
from .signals import StopRequest
from .start import check_sharding, check_start, claim_folder, starting_point
from .step import MicroBatch, Stepper, StepResult, seed_all
from .task import Shard, Task

logger = logging.getLogger(__name__)

#: A run stops after this many steps in a row whose loss or gradient is not finite.
MOST_FAILING = 3
_READING, _FORWARD, _SCORING = range(3)


@dataclass(frozen=True)
class Outcome:
    """How ``fit`` ended. ``signal`` is the one that stopped it, or 0. ``seconds`` leaves out validation.

    ``best`` is the checkpoint that is best on valid, or None if that is the last. The model has the last weights.
    """

    step: int
    finished: bool
    signal: int
    skipped: int
    seconds: float
    checkpoint: Path | None
    #: The validation of the final weights and of their running average, where there was one.
    validation: Evaluation | None
    averaged: Evaluation | None
    best: Path | None = None


def fit(
    task: Task[Any],
    optimizer: Optimizer,
    options: FitOptions | None = None,
    *,
    schedule: Callable[[int, int], float] | None = None,
    freezing: FreezeSchedule | None = None,
    average: RunningAverage | None = None,
    folder: store.PathLike | None = None,
    files: Mapping[str, bytes] | None = None,
    resume: Restored | None = None,
    seed: int = 0,
    data_id: str = "",
    log: Callable[[dict[str, float]], None] | None = None,
) -> Outcome:
    """Train ``task.model`` on the device that it is on, on every rank of any process group.

    Checkpoints go into ``folder``, each with ``files``. ``resume`` is the result of
    ``load_checkpoint``; its epoch starts again if ``data_id`` has changed. ``log`` gets one row of
    metrics per step, on rank 0.
    """
    freezing = freezing or FreezeSchedule(task.model)
    run = Run(task, optimizer, options or FitOptions(), freezing, average, resume, seed, data_id)
    parent = None if folder is None else store.as_path(folder)
    return run.train(schedule or Schedule(), Outputs(parent, files or {}, log))


@dataclass
class Run:
    """A run that has passed every check, with its model in the stage of its first step. ``train`` carries it out."""

    task: Task[Any]
    optimizer: Optimizer
    options: FitOptions
    freezing: FreezeSchedule
    average: RunningAverage | None
    resume: Restored | None
    seed: int
    data_id: str
    #: Given, the ranks shard the model. Otherwise each has all of it.
    layout: Layout | None = None

    def __post_init__(self) -> None:
        self.index = Names(self.task.model)
        self.shard = current_shard()
        self.batches = self.task.batch_count("train")
        self.stepper = Stepper(self.task, self.optimizer, self.options)
        self.progress = starting_point(self.batches, self.resume, self.data_id, self.task.higher_is_better)
        self.total = self.progress.total_steps(self.options, self.batches, self.shard.size)
        self.frozen = self.index.with_aliases(self.resume.frozen if self.resume else ())
        check_start(self.task, self.optimizer, self.options, self.freezing, self.progress.step, self.total)
        if self.layout:
            check_sharding(self.task, self.optimizer, self.options, self.average is not None)

    @property
    def is_over(self) -> bool:
        return self.progress.step >= self.total or self.progress.idle >= (self.options.patience or math.inf)

    def train(self, schedule: Callable[[int, int], float], outputs: Outputs) -> Outcome:
        self._begin(outputs.parent)
        progress = self.progress
        first = progress.step
        end = min(self.total, self.options.stop_at or self.total)
        windows = self._windows()
        with StopRequest() as stop:
            closer = Closer(
                self.task, self.optimizer, self.options, self.average, self.stepper, progress, outputs, stop
            )
            if progress.unlogged:
                closer.close(progress.unlogged, self.total, (self.seed, _SCORING))
            while progress.step < end and not (closer.signal or self.is_over):
                started = time.perf_counter()
                row = self._step(windows, schedule(progress.step, self.total))
                progress.seconds += time.perf_counter() - started
                if progress.step == first + 1:
                    check_unchanged(self.index)
                closer.close(row, self.total, (self.seed, _SCORING))
        if self.stepper.sharding:
            self.stepper.sharding.gather()
            self.optimizer.state.clear()
        return Outcome(
            progress.step,
            self.is_over and not closer.signal,
            closer.signal,
            progress.skipped,
            progress.seconds,
            closer.checkpoint,
            closer.scores.get("valid"),
            closer.scores.get("valid_averaged"),
            closer.best_checkpoint(),
        )

    def _begin(self, parent: Path | None) -> None:
        if parent is not None and not on_first(lambda: claim_folder(parent, self.resume)):
            self.progress.saved = {}
            self.progress.interim = []
            self.progress.forget_scores()
        state = self.resume.state if self.resume else {}
        if state.get("scaler"):
            self.stepper.scaler.load_state_dict(state["scaler"])
        if state.get("progress", {}).get("position", 0) > self.progress.position:
            logger.warning("The training batches have changed, so epoch %d starts again.", self.progress.epoch + 1)
        if self.layout:
            self.stepper.shard(self.layout)
        self.task.model.train()
        self._enter_stage()

    def _windows(self) -> Iterator[list[MicroBatch]]:
        """This rank's batches for each step. Seeds follow a batch's place in the step, not its rank."""
        progress = self.progress
        shard = self.shard
        while True:
            stream = iter(self.task.batches("train", shard, progress.epoch, progress.position))
            while progress.position < self.batches:
                size = min(self.options.accumulate * shard.size, self.batches - progress.position)
                window = []
                for place in shard.take(range(size)):
                    seed_all(self.seed, _READING, progress.step, place)
                    if (batch := next(stream, stream)) is stream:
                        raise InputError(f"The task gave fewer than the {self.batches} batches of its batch_count.")
                    window.append(MicroBatch(batch, (self.seed, _FORWARD, progress.step, place)))
                # A sharded model needs every rank in every forward pass, and DDP in the last.
                while len(window) < (math.ceil(size / shard.size) if self.layout else 1):
                    batch = next(iter(self.task.batches("train", Shard(), progress.epoch, 0)))
                    window.append(MicroBatch(batch, (self.seed,), spare=True))
                progress.position += size
                if last := progress.position == self.batches:
                    progress.epoch = progress.epoch + 1
                    progress.position = 0
                yield window
                if last:
                    break

    def _enter_stage(self) -> None:
        self.index = self.index.current()
        frozen = {name for name, parameter in self.index.parameters.items() if not parameter.requires_grad}
        released = [name for name in self.index.parameters if name in self.frozen and name not in frozen]
        if released and self.shard.rank == 0:
            logger.info("step %d: unfroze %d tensors (%s)", self.progress.step, len(released), some(released, 1))
        self.progress.released.update(dict.fromkeys(released, self.progress.step))
        self.frozen = frozen
        self.stepper.rewrap()
        check_unchanged(self.index)

    def _step(self, windows: Iterator[list[MicroBatch]], factor: float) -> dict[str, float]:
        progress = self.progress
        parameters = self.index.parameters
        warmup = self.freezing.warmup
        if self.freezing.apply(progress.step):
            self._enter_stage()
        recent = ((name, step) for name, step in progress.released.items() if progress.step - step < warmup)
        progress.released = {name: step for name, step in recent if name in parameters}
        ramps = {id(parameters[name]): (progress.step - step + 1) / warmup for name, step in progress.released.items()}
        window = next(windows)
        result = self.stepper.step(window, factor, ramps)
        if result.applied and self.average is not None:
            self.average.update()
        ids = [str(name) for micro in window if not micro.spare for name in self.task.example_ids(micro.batch)]
        progress.step += 1
        progress.samples += int(add_up([len(ids)], self.stepper.device)[0])
        progress.skipped += not result.applied
        progress.failing = progress.failing + 1 if result.failed else 0
        if result.failed:
            self._report_failure(result, [name for names in gather(ids) for name in names])
        return self._row(result, factor, ramps)

    def _report_failure(self, result: StepResult, ids: list[str]) -> None:
        fault = f"loss is {result.loss:g} and the gradient norm {result.grad_norm:g}"
        text = f"At step {self.progress.step} the {fault}, on the examples {some(ids, 32)}."
        if self.progress.failing >= MOST_FAILING:
            raise InputError(
                f"{text}\nThat is {MOST_FAILING} such steps in a row, so training stopped. No checkpoint has them. "
                "Lower the learning rate, or check those examples."
            )
        if self.shard.rank == 0:
            logger.warning("%s The step was skipped.", text)

    def _row(self, result: StepResult, factor: float, ramps: Mapping[int, float]) -> dict[str, float]:
        progress = self.progress
        row = {
            "step": progress.step,
            "epoch": progress.epoch + progress.position / self.batches,
            "samples": progress.samples,
            "train/loss": result.loss,
            "train/grad_norm": result.grad_norm,
            "skipped_steps": progress.skipped,
            "trainable": sum(p.numel() for p in self.index.parameters.values() if p.requires_grad),
        }
        if self.stepper.scaler.is_enabled():
            row["loss_scale"] = self.stepper.scaler.get_scale()
        for place, group in enumerate(self.optimizer.param_groups):
            name = group.get("name", place)
            row[f"lr/{name}"] = float(group["lr"]) * factor
            if warming := [ramps[id(parameter)] for parameter in group["params"] if id(parameter) in ramps]:
                row[f"ramp/{name}"] = min(warming)
        return row
