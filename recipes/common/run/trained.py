"""The config of a job that only runs a model: its run's or a published model's, under the command line."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ....core.errors import InputError
from ....core.storage import store
from ....core.storage.store import expanded
from ..cli.job import Job
from ..cli.overrides import argument
from ..schema import Config, to_config
from .origin import make_paths_absolute, resolve_from_run, resolved

log = logging.getLogger(__name__)

_OF_ANY_JOB = ("data", "cache", "wandb", "trainer.device", "trainer.precision")


def refuse_idle_keys(job: Job, effective: Sequence[str]) -> None:
    effective = [*effective, *_OF_ANY_JOB]
    for key in job.settings():
        if key in ("experiment", "data.augment"):
            log.warning("%s has no effect here: the run's own config is used, and nothing is trained.", key)
        elif not any(f"{key}.".startswith(f"{known}.") for known in effective):
            raise InputError(f"{key} has no effect here, since nothing is trained. These do: {', '.join(effective)}.")


def resolve_model(schema: type[Config], composed: DictConfig, job: Job) -> tuple[Any, Path | None]:
    """The config, and the checkpoint with the weights. A published model has none."""
    training = {field.name for field in fields(Config)}
    own = ["dry_run", *(f.name for f in fields(schema) if f.name not in (*training, *schema.inference_keys()))]
    if composed.run is None and not job.names("model", "model.name"):
        raise InputError("Name the model: run=RUN_OR_CHECKPOINT, or model=PRESET for a published one.")
    if not isinstance(composed.run, str | None):
        raise InputError("run takes one folder. To go through several, sweep: -m run=A,B")
    refuse_idle_keys(job, [*own, *schema.inference_keys(), *(["model"] if composed.run is None else [])])
    path = expanded(composed.run or composed.model.name).resolve()
    if (checkpoint := store.find_final(path)) is not None:
        config: Any = resolve_from_run(schema, composed, job, checkpoint, own)
        config.run = str(path)
        for key in ("columns", "root") if job.names("data.valid", "data.test") else ():
            # They describe the files that the run was trained on.
            if hasattr(config.data, key) and not any(name.startswith(f"data.{key}") for name in job.settings()):
                setattr(config.data, key, None)
        return config, checkpoint
    config = to_config(schema, resolved(composed))
    if config.run is not None:
        named = {f.name: getattr(config.model, f.name) for f in fields(config.model) if job.names(f"model.{f.name}")}
        config.model = type(config.model)(name=str(path), family=_family(path), **named)
    if not config.model.pretrained:
        raise InputError(f"{config.model.name} has no published weights. Train it, and name that run with run=.")
    make_paths_absolute(config)
    config.use_published_model(job.names)
    return config, None


def _family(folder: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads((folder / "config.json").read_bytes())["model_type"])
    if not folder.exists():
        raise InputError(f"run: {folder} does not exist. A hub id goes to model.name.")
    if folder.is_file():
        raise InputError(
            f"run: {folder} is a file, and weights alone do not describe a model. Give a run, a checkpoint or an "
            f"exported folder; or train on from it with {argument('init', folder)}"
        )
    fault = "is a sweep. Name one of its jobs" if (folder / "multirun.yaml").exists() else "holds no checkpoint"
    raise InputError(f"run: {folder} {fault}.")
