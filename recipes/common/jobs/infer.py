"""A trained model, loaded to be run."""

from collections.abc import Collection
from pathlib import Path

import torch

from ....core import InputError, load_weights
from ....core.names import Names
from ....core.storage import store
from ....core.training.ranks import current_shard
from ..config import settings
from ..recipe import Build, Inherited, TaskT
from ..run import starting_weights
from ..run.origin import read_config
from ..schema import Config


def load_task(
    config: Config, checkpoint: Path | None, build: Build[TaskT], splits: Collection[str], device: torch.device
) -> TaskT:
    """With the weights of ``checkpoint``, or else the model's published ones."""
    if current_shard().size > 1:
        raise InputError("This job runs in one process. Start it without torchrun.")
    settings.check_loading(config)
    config.trainer.compile = config.trainer.activation_checkpointing = False
    if checkpoint is None:
        task = build(config, None, splits)
        if (weights := task.pretrained_weights()) is None:
            raise InputError(f"{config.model.name} has no published weights. Train it, and name that run with run=.")
        starting_weights.load_into(task, weights, {}, [])
    else:
        source = store.Stored(checkpoint)
        if (saved := read_config(source)) is None:
            raise InputError(f"{checkpoint} was not saved by a recipe, so nothing says which model it is.")
        task = build(config, Inherited(source, saved, continued=True), splits)
        load_weights(task.model, checkpoint)
        # What the run had frozen stays so, which lets the encoder cache serve this job too.
        parameters = Names(task.model).parameters
        for name in parameters.keys() & source.meta["frozen"] if splits else ():
            parameters[name].requires_grad_(False)
    task.model.to(device).eval()
    task.calibrate()
    return task
