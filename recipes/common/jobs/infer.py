"""A trained model, loaded and put to use."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch

from ....core import InputError, load_weights
from ....core.names import Names
from ....core.training.evaluation import inference
from ....core.training.ranks import current_shard, pick_device
from ..cli.console import write_utf8
from ..cli.job import JobResult
from ..config import settings
from ..config.saved import SourceRun
from ..models.base import Model
from ..recipe import Recipe
from ..run import starting_weights
from ..run.origin import JobSpec
from ..schema import Config
from ..task import Task
from .memory import advice_on_memory, move_model

log = logging.getLogger(__name__)


def infer(origin: JobSpec, recipe: Recipe, write: Callable[[Model[Any]], None]) -> JobResult:
    config = origin.config
    with advice_on_memory(config):
        task = load_task(config, origin.source, recipe, (), pick_device(config.trainer.device))
        log.info("%s", "\n".join(task.describe()))
        write_utf8()
        if not config.dry_run:
            with inference(task.model, config.trainer.precision):
                write(task.network)
    return JobResult("finished")


def load_task(
    config: Config, checkpoint: Path | None, recipe: Recipe, splits: Collection[str], device: torch.device
) -> Task:
    """For a job that trains nothing. With the weights of ``checkpoint``, or else the model's published ones."""
    if current_shard().size > 1:
        raise InputError("This job runs in one process. Start it without torchrun.")
    settings.check_loading(config)
    inherited = SourceRun.open(checkpoint)
    if checkpoint and not inherited:
        raise InputError(f"{checkpoint} was not saved by a recipe, so nothing says which model it is.")
    task = recipe.build(config, inherited, splits)
    if inherited:
        load_weights(task.model, inherited.checkpoint.folder)
    elif weights := task.network.pretrained_weights():
        if task.network.new_layers:
            raise InputError(
                f"{config.model.name} has no head for this task yet. Train it, and name that run with run=."
            )
        starting_weights.load_into(task.network, weights, {}, [])
    else:
        raise InputError(f"{config.model.name} has no published weights. Train it, and name that run with run=.")
    parameters = Names(task.model).parameters
    if inherited and splits:  # what the run had frozen stays so, which lets the cache serve this job too
        for name in parameters.keys() & inherited.checkpoint.frozen:
            parameters[name].requires_grad_(False)
    move_model(task.model.eval(), device, config.trainer.precision, parameters)
    return task
