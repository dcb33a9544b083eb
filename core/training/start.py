"""Where a run starts, and whether it can."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from ..checkpoint import Restored
from ..errors import Fix, InputError, some
from ..freezing.stages import FreezeSchedule
from ..names import Names
from ..optim.groups import check_trainable
from ..storage import store
from ..storage.writing import remove_drafts
from . import in_backward, sharding
from .options import FitOptions, Progress
from .precision import Precision
from .task import Task


def starting_point(batches: int, resume: Restored | None, data_id: str, higher_is_better: bool) -> Progress:
    if not batches:
        raise InputError("The task has no training batches.")
    data = f"{data_id}/{batches}"
    if resume is None:
        return Progress(data=data)
    if "progress" not in resume.state:
        epoch, position = divmod(resume.step, batches)
        return Progress(step=resume.step, epoch=epoch, position=position, data=data)
    saved = Progress(**resume.state["progress"])
    if "best" not in resume.state["progress"]:  # the first runs kept only their checkpoints' scores
        for score in filter(math.isfinite, saved.saved.values()):
            saved.note_score(score, higher_is_better)
    released = {resume.weights.renamed.get(name, name): step for name, step in saved.released.items()}
    return replace(saved, data=data, released=released, position=saved.position if saved.data == data else 0)


def check_start(
    task: Task[Any], optimizer: Optimizer, options: FitOptions, freezing: FreezeSchedule, step: int, total: int
) -> None:
    """Refuse now what could not train, at any stage. Leaves the model in the stage of ``step``."""
    if options.stop_at is not None and options.stop_at <= step < total:
        raise InputError(Fix("stop_at", options.stop_at), f" is not ahead: the run is at step {step}.")
    precision = Precision(task.model, options.precision)
    if precision.name == "fp16" and isinstance(optimizer, torch.optim.LBFGS):
        raise InputError("LBFGS cannot work with fp16's loss scaling. Pass ", Fix("precision", "bf16"))
    if options.step_in_backward and (obstacle := in_backward.obstacle(optimizer, precision)):
        raise InputError(f"{obstacle} Or pass ", Fix("step_in_backward", False))
    if options.patience and not task.batch_count("valid"):
        raise InputError("patience counts validations, and the task has no valid split.")
    index = Names(task.model)
    is_half = any(p.dtype == torch.float16 and p.requires_grad for p in index.parameters.values())
    if is_half and precision.name == "fp16":
        raise InputError("Mixed precision keeps its trained weights in fp32. Call model.float() first.")
    held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    for start in [*(start for start in freezing.stages if step < start < total), step]:
        freezing.apply(start)
        training = [name for name, parameter in index.parameters.items() if parameter.requires_grad]
        if not training:
            raise InputError(f"Everything is frozen at step {start}. Freeze less, or name exceptions with keep.")
        if absent := [name for name in training if id(index.parameters[name]) not in held]:
            raise InputError(f"The optimizer lacks {some(absent)}. Freeze them, or use build_optimizer.")
        check_trainable(index, type(optimizer))


def check_sharding(task: Task[Any], optimizer: Optimizer, options: FitOptions, has_average: bool) -> None:
    if (name := type(optimizer).__name__) not in sharding.OPTIMIZERS:
        raise InputError(f"{name} cannot be sharded. Use one of {', '.join(sharding.OPTIMIZERS)}.")
    if Precision(task.model, options.precision).name == "fp16":
        raise InputError("fp16's loss scaling cannot be sharded. Use bf16, or pass ", Fix("precision", "fp32"))
    if has_average:
        raise InputError("A running average cannot be sharded. Pass average=none, and merge checkpoints afterwards.")


def claim_folder(parent: Path, resume: Restored | None) -> bool:
    """Refuse a folder that holds another run, or a later step. True if the run continues in it."""
    saved = store.list_checkpoints(parent)
    if saved and not (resume is not None and saved[-1].samefile(resume.folder)):
        raise InputError(f"{parent} already holds {saved[-1].name}. Resume from it, or train into another folder.")
    remove_drafts(parent)
    return bool(saved)
