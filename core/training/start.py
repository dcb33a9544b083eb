"""Where a run starts, and whether it can."""

import math
from dataclasses import replace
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
from . import in_backward, sharding
from .options import FitOptions, Progress
from .precision import Precision
from .task import Task


def starting_point(task: Task[Any], resume: Restored | None, data_id: str, seed: int) -> Progress:
    if not (batches := task.batch_count("train")):
        raise InputError("The task has no training batches.")
    data = f"{data_id}/{batches}"
    if resume is None:
        return Progress(data=data, seed=seed)
    if "progress" not in resume.state:  # saved by the user's own loop
        epoch, position = divmod(resume.step, batches)
        return Progress(step=resume.step, epoch=epoch, position=position, data=data, seed=seed)
    saved = Progress(**{"seed": seed} | resume.state["progress"])
    ranked = best_first(saved.saved, task.higher_is_better)
    return replace(
        saved,
        data=data,
        seed=seed,
        position=saved.position if (saved.data, saved.seed) == (data, seed) else 0,
        released={resume.weights.renamed.get(name, name): step for name, step in saved.released.items()},
        best=saved.saved[ranked[0]] if ranked else math.nan,
    )


def resume_average(average: RunningAverage, resume: Restored) -> None:
    """A new average that the load has passed by would still start from the weights that the load replaced."""
    if average is resume.average or average.updates:
        return
    if resume.stored_average == average.kind:
        raise InputError(f"The running average in {resume.folder} would be lost. Pass average= to load_checkpoint too.")
    average.restore(None, {}, resume.step)


def check_start(
    task: Task[Any], optimizer: Optimizer, options: FitOptions, freezing: FreezeSchedule, step: int, total: int
) -> None:
    """Refuse now what could not train, at any stage. Leaves the model in the stage of ``step``."""
    if options.stop_at is not None and options.stop_at <= step < total:
        raise InputError(Hint("stop_at", options.stop_at), f" is not ahead: the run is at step {step}.")
    precision = Precision(task.model, options.precision)
    if precision.name == "fp16" and isinstance(optimizer, torch.optim.LBFGS):
        raise InputError("LBFGS cannot work with fp16's loss scaling. Pass ", Hint("precision", "bf16"))
    if options.step_in_backward and (obstacle := in_backward.obstacle(optimizer, precision)):
        raise InputError(f"{obstacle} Or pass ", Hint("step_in_backward", False))
    if options.patience and not task.batch_count("valid"):
        raise InputError("patience counts validations, and the task has no valid split.")
    index = Names(task.model)
    is_half = any(p.dtype == torch.float16 and p.requires_grad for p in index.parameters.values())
    if is_half and precision.name == "fp16":
        raise InputError("Mixed precision keeps its trained weights in fp32. Call model.float() first.")
    check_still_frozen(task.model)
    for start in [*(start for start in freezing.stages if step < start < total), step]:
        freezing.apply(start)
        if not any(parameter.requires_grad for parameter in index.parameters.values()):
            raise InputError(f"Everything is frozen at step {start}. Freeze less, or name exceptions with keep.")
        check_optimized(index, parameter_ids(optimizer))
        check_trainable(index, type(optimizer))


def check_sharding(task: Task[Any], optimizer: Optimizer, options: FitOptions, has_average: bool) -> None:
    if (name := type(optimizer).__name__) not in sharding.OPTIMIZERS:
        raise InputError(f"{name} cannot be sharded. Use one of {', '.join(sharding.OPTIMIZERS)}.")
    if Precision(task.model, options.precision).name == "fp16":
        raise InputError("fp16's loss scaling cannot be sharded. Use bf16, or pass ", Hint("precision", "fp32"))
    if has_average:
        raise InputError("A running average cannot be sharded. Pass average=none, and merge checkpoints afterwards.")


def claim_folder(parent: Path, resume: Restored | None) -> bool:
    """Refuse a folder that holds another run, or a later step. True if the run continues in it."""
    saved = store.list_checkpoints(parent)
    if saved and not (resume is not None and saved[-1].samefile(resume.folder)):
        raise InputError(f"{parent} already holds {saved[-1].name}. Resume from it, or train into another folder.")
    remove_drafts(parent)
    return bool(saved)
