"""Where a run starts, and whether it can."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from ..averaging.running_average import RunningAverage
from ..checkpoint import Restored
from ..errors import Hint, InputError
from ..freezing.holds import check_still_frozen
from ..freezing.stages import FreezeSchedule
from ..names import Names
from ..optim.groups import check_trainable
from ..optim.model_check import check_optimized, parameter_ids
from ..storage import store
from ..storage.retention import best_first
from ..storage.writing import remove_drafts
from . import in_backward
from .options import FitOptions, Progress
from .precision import Precision
from .ranks import current_shard
from .sharding import OPTIMIZERS, ShardingPlan
from .task import Task


@dataclass
class FitPlan:
    """The arguments of ``fit``, checked, and the steps that it would take. It freezes the model for the first one."""

    task: Task[Any]
    optimizer: Optimizer
    options: FitOptions
    freezing: FreezeSchedule
    average: RunningAverage | None = None
    resume: Restored | None = None
    seed: int = 0
    data_id: str = ""
    #: Given, the ranks shard the model with FSDP. Otherwise each has all of it.
    sharding: ShardingPlan | None = None

    def __post_init__(self) -> None:
        self.index = Names(self.task.model)
        self.shard = current_shard()
        self.batches = self.task.batch_count("train")
        self.precision = Precision(self.task.model, self.options.precision)
        self.progress = self._starting_point()
        self.total = self.options.total_steps(self.batches, self.shard.size, self.progress)
        self._check_options()
        self._check_stages()
        if self.sharding:
            self._check_sharding()
        if self.average and self.resume:
            _resume_average(self.average, self.resume)

    @property
    def is_over(self) -> bool:
        return self.progress.step >= self.total or self.progress.idle >= (self.options.patience or math.inf)

    def forget_scores(self) -> None:
        """The checkpoints before ``resume`` then no longer compete for best, as when the valid set has changed."""
        self.progress.forget_scores()
        if self.resume and "progress" in self.resume.state:
            self.resume.state["progress"].update(saved=self.progress.saved, idle=self.progress.idle)

    def _starting_point(self) -> Progress:
        resume, seed = self.resume, self.seed
        if not self.batches:
            raise InputError("The task has no training batches.")
        data = f"{self.data_id}/{self.batches}"
        if resume is None:
            return Progress(data=data, seed=seed)
        if "progress" not in resume.state:  # saved by the user's own loop
            epoch, position = divmod(resume.step, self.batches)
            return Progress(step=resume.step, epoch=epoch, position=position, data=data, seed=seed)
        saved = Progress(**{"seed": seed} | resume.state["progress"])
        ranked = best_first(saved.saved, self.task.higher_is_better)
        return replace(
            saved,
            data=data,
            seed=seed,
            position=saved.position if (saved.data, saved.seed) == (data, seed) else 0,
            released={resume.weights.renamed.get(name, name): step for name, step in saved.released.items()},
            best=saved.saved[ranked[0]] if ranked else math.nan,
        )

    def _check_options(self) -> None:
        options, step, is_fp16 = self.options, self.progress.step, self.precision.name == "fp16"
        if options.stop_at is not None and options.stop_at <= step < self.total:
            raise InputError(Hint("stop_at", options.stop_at), f" is not ahead: the run is at step {step}.")
        if is_fp16 and isinstance(self.optimizer, torch.optim.LBFGS):
            raise InputError("LBFGS cannot work with fp16's loss scaling. Pass ", Hint("precision", "bf16"))
        if options.step_in_backward and (obstacle := in_backward.obstacle(self.optimizer, self.precision)):
            raise InputError(f"{obstacle} Or pass ", Hint("step_in_backward", False))
        if options.patience and not self.task.batch_count("valid"):
            raise InputError("patience counts validations, and the task has no valid split.")
        if is_fp16 and any(p.dtype == torch.float16 and p.requires_grad for p in self.index.parameters.values()):
            raise InputError("Mixed precision keeps its trained weights in fp32. Call model.float() first.")

    def _check_stages(self) -> None:
        """Refuse now what could not train later. The first step's stage comes last, and stays."""
        step = self.progress.step
        check_still_frozen(self.task.model)
        for start in [*(start for start in self.freezing.stages if step < start < self.total), step]:
            self.freezing.apply(start)
            if not any(parameter.requires_grad for parameter in self.index.parameters.values()):
                raise InputError(f"Everything is frozen at step {start}. Freeze less, or name exceptions with keep.")
            check_optimized(self.index, parameter_ids(self.optimizer))
            check_trainable(self.index, type(self.optimizer))

    def _check_sharding(self) -> None:
        if (name := type(self.optimizer).__name__) not in OPTIMIZERS:
            raise InputError(f"{name} cannot be sharded. Use one of {', '.join(OPTIMIZERS)}.")
        if self.precision.name == "fp16":
            raise InputError("fp16's loss scaling cannot be sharded. Use bf16, or pass ", Hint("precision", "fp32"))


def _resume_average(average: RunningAverage, resume: Restored) -> None:
    """A new average that the load has passed by would still start from the weights that the load replaced."""
    if average is resume.average or average.updates:
        return
    if resume.stored_average == average.kind:
        raise InputError(f"The running average in {resume.folder} would be lost. Pass average= to load_checkpoint too.")
    average.restore(None, {}, resume.step)


def claim_folder(parent: Path, resume: Restored | None) -> bool:
    """Refuse a folder that holds another run, or a later step. True if the run continues in it."""
    saved = store.list_checkpoints(parent)
    if saved and not (resume is not None and saved[-1].samefile(resume.folder)):
        raise InputError(f"{parent} already holds {saved[-1].name}. Resume from it, or train into another folder.")
    remove_drafts(parent)
    return bool(saved)
