"""The training loop: forward, backward, clip, step, validate and save."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from ..averaging.running_average import RunningAverage
from ..checkpoint import Restored, save_checkpoint
from ..errors import InputError, some
from ..freezing.holds import accept_changes
from ..freezing.stages import FreezeSchedule
from ..optim import lbfgs
from ..optim.model_check import check_model
from ..optim.schedule import Schedule
from ..storage import store
from ..storage.retention import prune
from . import in_backward
from .batches import SCORING, MicroBatch, check_order, step_batches
from .evaluation import Evaluation, evaluate_unless
from .learning_rates import LearningRates
from .loaders import as_task
from .options import FitOptions
from .outputs import Outputs, best_checkpoint, check_finite
from .ranks import add_up, copy_from_first, gather, on_rank_zero
from .sharding import ShardingPlan
from .signals import StopRequest
from .start import FitPlan, claim_folder
from .step import ParallelLoss, StepResult, seed_all, unscaled_gradients
from .task import Task

logger = logging.getLogger(__name__)

#: A run stops after this many steps in a row whose loss or gradient is not finite.
MAX_FAILED_STEPS = 3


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
    #: The validation of the last weights and of their running average, where there was one.
    validation: Evaluation | None
    averaged: Evaluation | None
    best: Path | None = None


def fit(
    task: Task[Any] | nn.Module,
    optimizer: Optimizer,
    options: FitOptions | None = None,
    *,
    train: DataLoader[Any] | None = None,
    loss: Callable[[Any, Any], Tensor] | None = None,
    valid: DataLoader[Any] | None = None,
    schedule: Callable[[int, int], float] | None = None,
    freezing: FreezeSchedule | None = None,
    average: RunningAverage | None = None,
    folder: store.PathLike | None = None,
    files: Mapping[str, bytes] | None = None,
    resume: Restored | None = None,
    seed: int = 0,
    data_id: str = "",
    log: Callable[[dict[str, float]], None] | None = None,
    validating: Callable[[int], None] | None = None,
    sharding: ShardingPlan | None = None,
) -> Outcome:
    """Train a ``Task``, or a model on the loader ``train`` with the mean loss ``loss(model, batch)``.

    It trains on the model's device, on every rank of any process group. Checkpoints go into ``folder``,
    each with ``files``. ``resume`` is the result of ``load_checkpoint``; its epoch starts again if
    ``data_id`` or ``seed`` has changed. ``log`` gets one row of metrics per step, on rank 0, and
    ``validating`` the count of a validation's finished batches. With ``sharding`` the ranks shard the model.
    """
    parent = None if folder is None else store.as_path(folder)
    task, order_id = as_task(task, train, loss, valid, seed, resumable=bool(parent or resume))
    freezing = freezing or FreezeSchedule(task.model)
    run = Run(task, optimizer, options or FitOptions(), freezing, average, resume, seed, data_id + order_id, sharding)
    return run.train(schedule or Schedule(), Outputs(parent, files or {}, log, validating))


class Run(FitPlan):
    """A plan being carried out. The first three methods are the loop, and the rest is its bookkeeping."""

    #: The signal that the ranks have agreed on.
    _signal: int
    #: The last checkpoint, and its time.
    _checkpoint: Path | None
    _saved_at: float
    #: Those of the last step.
    _validations: dict[str, Evaluation]

    def train(self, schedule: Callable[[int, int], float], outputs: Outputs) -> Outcome:
        self._set_up(schedule, outputs)
        progress = self.progress
        first = progress.step
        end = min(self.total, self.options.stop_at or self.total)
        stream = step_batches(self.task, progress, self.options.accumulate, padded=self.sharding is not None)
        with self._stop, closing(stream):
            if progress.unlogged:
                self._save_if_due(self._validate_and_log(progress.unlogged))
            while progress.step < end and not (self._signal or self.is_over):
                started = time.perf_counter()
                self._follow_freeze_schedule()
                batches = next(stream)
                result = self._guarded_step(batches)
                metrics = self._record(result, batches)
                progress.seconds += time.perf_counter() - started
                if progress.step in (first + 1, end):
                    check_model(self.index)
                score = self._validate_and_log(metrics)
                self._save_if_due(score)
        self._loss.unshard()
        return self._outcome()

    def _step(self, batches: Sequence[MicroBatch]) -> StepResult:
        loss, norm = self._gradients(batches)
        is_finite = math.isfinite(loss) and math.isfinite(norm)
        if is_finite and isinstance(self.optimizer, torch.optim.LBFGS):
            with self._learning_rates.applied(by_parameter=False):
                lbfgs.step(self.optimizer, loss, lambda: self._gradients(batches)[0])
        elif is_finite:
            with self._learning_rates.applied():
                self.optimizer.step()
        overflowed = not is_finite and math.isfinite(loss) and self.scaler.get_scale() > 1
        has_gradients = any(p.grad is not None for group in self.optimizer.param_groups for p in group["params"])
        if has_gradients:
            self.scaler.update()
        self.task.model.zero_grad()
        return StepResult(loss, norm, applied=is_finite and has_gradients, failed=not (is_finite or overflowed))

    def _gradients(self, batches: Sequence[MicroBatch]) -> tuple[float, float]:
        """Forward, backward and clip. Returns the mean loss over all ranks' batches, and its gradient's norm."""
        device = self.precision.device
        self.task.model.zero_grad()
        total = torch.zeros((), device=device)
        count = expected_count = 0.0
        for micro in batches:
            seed_all(*micro.seed)
            with self._loss.gradient_sync(micro is batches[-1]):
                with self.precision.autocast():
                    summed, size = self._loss(micro.batch)
                weight = 0.0 if micro.is_padding else 1.0
                total = total + summed.detach().float() * weight
                count = count + float(size) * weight
                # The true count is known only after the last batch. Until then a guess keeps
                # the gradients in the range that fp16 can hold.
                expected_count = expected_count or max(add_up([count], device)[0], 1) * self.options.accumulate
                if summed.requires_grad:
                    self.scaler.scale(summed.float() * weight * self.shard.size / expected_count).backward()
        return self._average_and_clip(total, count, expected_count)

    def _average_and_clip(self, total: Tensor, count: float, expected_count: float) -> tuple[float, float]:
        """One product makes up for the guessed count, and clips."""
        gradients = unscaled_gradients(self.optimizer, self.scaler)
        own_norm = nn.utils.get_total_norm(gradients).to(total) if gradients else torch.zeros_like(total)
        # The step's one wait for the device: the loop must know whether to skip it.
        own_loss, norm = torch.stack([total, own_norm]).tolist()
        loss, count, squares = add_up([own_loss, count, norm * norm], self.precision.device)
        scale = expected_count / (count or 1)
        norm = (math.sqrt(squares) if self.sharding else norm) * scale
        if self.options.clip is not None and norm > self.options.clip:
            scale *= self.options.clip / (norm + 1e-6)
        if gradients and scale != 1 and math.isfinite(norm):
            torch._foreach_mul_(gradients, scale)
        return loss / (count or 1), norm

    def _guarded_step(self, batches: Sequence[MicroBatch]) -> StepResult:
        """A step whose loss or gradient is not finite changes nothing, buffers and the running average included."""
        buffers = [buffer.clone() for buffer in self._loss.buffers()]
        if self.options.step_in_backward:
            with self._learning_rates.applied():
                result = in_backward.step(self.task, self.optimizer, self.precision, batches[0])
        else:
            result = self._step(batches)
        if not result.is_finite:
            for buffer, before in zip(self._loss.buffers(), buffers, strict=True):
                buffer.copy_(before)
        copy_from_first(self._loss.buffers())
        if result.applied and self.average is not None:
            self.average.update()
        return result

    def _validate_and_log(self, metrics: dict[str, float]) -> float:
        """Any validation that is due, and the step's row of metrics. Returns the validation's score, or NaN."""
        progress, options, outputs = self.progress, self.options, self._outputs
        validates = self._is_due(options.validate_every or options.save_every) and self.task.batch_count("valid")
        found = self._validate() if validates else {}
        self._validations = found or {}
        progress.unlogged = metrics if found is None and outputs.parent else {}
        for kind, evaluation in self._validations.items():
            metrics = metrics | {f"{kind}/{name}": value for name, value in evaluation.scores.items()}
        score = metrics.get(f"valid/{self.task.metric}", math.nan)
        if found:
            progress.note_score(score, self.task.higher_is_better)
        if outputs.log and self.shard.rank == 0 and not progress.unlogged:
            outputs.log(metrics)
        if progress.step == self.total == progress.skipped:
            raise InputError(
                f"None of the {self.total} steps changed the model: the gradients were absent or not finite. "
                "Check that the loss depends on what trains; with fp16, run more steps or use bf16."
            )
        return score

    def _save_if_due(self, score: float) -> None:
        progress, options, parent = self.progress, self.options, self._outputs.parent
        is_late = time.monotonic() - self._saved_at >= 60 * (options.save_minutes or math.inf)
        # Each rank has its own signals and its own clock, and all must save together.
        signals, lateness = zip(*gather((self._stop.signal, is_late)), strict=True)
        self._signal = int(max(signals))
        if parent is None:
            return
        is_last = self.is_over or progress.step == options.stop_at
        is_scheduled = is_last or (self._is_due(options.save_every) and not progress.failing)
        is_best = score == progress.best and not progress.failing
        if is_scheduled or is_best or self._signal:
            progress.note_checkpoint(score, is_scheduled)
            self._save(parent)
        elif any(lateness) and not progress.failing:
            # Without a score it only serves a resume, so no result depends on the clock.
            progress.note_checkpoint(math.nan, is_scheduled=False)
            self._save(parent)

    def _is_due(self, every: int | None) -> bool:
        step = self.progress.step
        return step == self.total or (step % every == 0 if every else self.progress.position == 0)

    def _validate(self) -> dict[str, Evaluation] | None:
        """The scores of the live weights and of any running average. None if a signal left no time for them."""

        def score() -> Evaluation | None:
            seed_all(self.seed, SCORING)
            report = self._outputs.validating
            return evaluate_unless(self._stop.is_overdue, self.task, "valid", self.options.precision, report)

        with self._loss.gathered():
            if (live := score()) is None:
                return None
        if self.average is None or not self.average.updates:
            return {"valid": live}
        with self.average.applied(), self._loss.gathered():
            averaged = score()
        return None if averaged is None else {"valid": live, "valid_averaged": averaged}

    def _save(self, parent: Path) -> None:
        started = time.perf_counter()
        model, progress, options = self.task.model, self.progress, self.options
        folder = store.step_folder(parent, progress.step)
        progress.learning_rates = self._learning_rates.of_groups(progress.step - 1)
        state = {"progress": asdict(progress), "scaler": self.scaler.state_dict()}
        keep_best = max(options.keep_best, 1)

        def write(average: RunningAverage | None) -> None:
            check_finite(model)
            files = self._outputs.files
            save_checkpoint(
                folder, model, self.optimizer, average=average, step=progress.step, state=state, files=files
            )
            prune(parent, progress.saved, progress.interim, options.keep_last, keep_best, self.task.higher_is_better)

        with self._loss.gathered(to_save=True):
            on_rank_zero(partial(write, self._loss.whole_average()))
        progress.seconds += time.perf_counter() - started
        self._checkpoint = folder
        self._saved_at = time.monotonic()

    def _outcome(self) -> Outcome:
        return Outcome(
            step=self.progress.step,
            finished=self.is_over and not self._signal,
            signal=self._signal,
            skipped=self.progress.skipped,
            seconds=self.progress.seconds,
            checkpoint=self._checkpoint,
            validation=self._validations.get("valid"),
            averaged=self._validations.get("valid_averaged"),
            best=best_checkpoint(self._outputs.parent, self.progress, self.task.higher_is_better),
        )

    def _set_up(self, schedule: Callable[[int, int], float], outputs: Outputs) -> None:
        progress = self.progress
        self._outputs = outputs
        self.scaler = torch.amp.GradScaler(self.precision.device.type, enabled=self.precision.name == "fp16")
        self._frozen = self.index.with_aliases(self.resume.frozen if self.resume else ())
        self._stop = StopRequest()
        self._signal = 0
        self._checkpoint = None
        self._saved_at = time.monotonic()
        self._validations = {}
        if outputs.parent and not on_rank_zero(partial(claim_folder, outputs.parent, self.resume)):
            progress.forget_checkpoints()
        state = self.resume.state if self.resume else {}
        if state.get("scaler"):
            self.scaler.load_state_dict(state["scaler"])
        if state.get("progress", {}).get("position", 0) > progress.position:
            logger.warning("The training batches have changed, so epoch %d starts again.", progress.epoch + 1)
        self._learning_rates = LearningRates(self.optimizer, schedule, self.total, progress, self.freezing.warmup)
        if not self.is_over:
            check_order(self.task, progress, is_identified=bool(self.data_id))
            self._learning_rates.warm_up_after_a_rise()
        self._loss = ParallelLoss(self.task, self.optimizer, self.average, self.precision.device, self.sharding)
        self.task.model.train()
        self._enter_stage()

    def _follow_freeze_schedule(self) -> None:
        if self.progress.step and self.progress.step in self.freezing.stages:
            check_model(self.index)  # the last look at what is about to be unfrozen
        if self.freezing.apply(self.progress.step):
            self._enter_stage()

    def _enter_stage(self) -> None:
        """Follow a change of the frozen set."""
        self.index = self.index.current()
        frozen = {name for name, parameter in self.index.parameters.items() if not parameter.requires_grad}
        unfrozen = [name for name in self.index.parameters if name in self._frozen and name not in frozen]
        if unfrozen and self.shard.rank == 0:
            logger.info("step %d: unfroze %d tensors (%s)", self.progress.step, len(unfrozen), some(unfrozen, 1))
        self._frozen = frozen
        self._learning_rates.warm_up_unfrozen(unfrozen, self.index)
        self._loss.wrap(self.index)
        accept_changes(self.index, self.index.tensors)  # DDP has given every rank the first one's weights
        check_model(self.index, saving=self._outputs.parent is not None)

    def _record(self, result: StepResult, batches: Sequence[MicroBatch]) -> dict[str, float]:
        """Count the step. Returns its row of metrics."""
        progress = self.progress
        learning_rates = self._learning_rates.metrics()
        ids = [str(name) for micro in batches if not micro.is_padding for name in self.task.example_ids(micro.batch)]
        progress.step += 1
        progress.samples += int(add_up([len(ids)], self.precision.device)[0])
        progress.skipped += not result.applied
        progress.failing = progress.failing + 1 if result.failed else 0
        if result.failed:
            self._report_failure(result, [name for names in gather(ids) for name in names])
        return {
            "step": progress.step,
            "epoch": progress.epoch + progress.position / self.batches,
            "samples": progress.samples,
            "train/loss": result.loss,
            "train/grad_norm": result.grad_norm,
            "skipped_steps": progress.skipped,
            "trainable": sum(p.numel() for p in self.index.parameters.values() if p.requires_grad),
            **({"loss_scale": self.scaler.get_scale()} if self.scaler.is_enabled() else {}),
            **learning_rates,
        }

    def _report_failure(self, result: StepResult, ids: list[str]) -> None:
        fault = f"loss is {result.loss:g} and the gradient norm {result.grad_norm:g}"
        text = f"At step {self.progress.step} the {fault}, on the examples {some(ids, 32)}."
        if self.progress.failing >= MAX_FAILED_STEPS:
            raise InputError(
                f"{text}\nThat is {MAX_FAILED_STEPS} such steps in a row, so training stopped. No checkpoint has them. "
                "Lower the learning rate, or check those examples."
            )
        if self.shard.rank == 0:
            logger.warning("%s The step was skipped.", text)
