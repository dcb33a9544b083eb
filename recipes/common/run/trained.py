"""The origin of a job that trains nothing: a run, several runs, or a published model."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from ....core.errors import InputError, located, require_choice, require_int
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ..cli.job import Job
from ..cli.overrides import argument
from ..config.resolver import resolve
from ..config.saved import CONFIG, JOB_KEYS
from ..config.values import changed, plain
from ..schema import Config, MergeConfig, RunKeys
from .folder import RunFolder
from .origin import JobSpec, named_model, saved_config

log = logging.getLogger(__name__)

_OF_ANY_JOB = ("data", "cache", "wandb", "trainer.device", "trainer.precision")
_MERGE_KEYS = {"last": ["k"], "best": ["k"], "interval": ["k", "first", "last"], "soup": ["k"], "wise": ["alpha"]}


def model_origin(schema: type[Config], composed: DictConfig, job: Job, reads_corpus: bool) -> JobSpec:
    """Its source is the checkpoint with the weights. A published model has none."""
    if composed.run is None and not job.names("model", "model.name"):
        raise InputError("Name the model: run=RUN_OR_CHECKPOINT, or model=PRESET for a published one.")
    if not isinstance(composed.run, str | None):
        raise InputError("run takes one folder. To go through several, sweep: -m run=A,B")
    of_job = [base for base in schema.__mro__ if issubclass(base, RunKeys) and not issubclass(base, Config)]
    own = ["dry_run", *(key.name for key in fields(of_job[0]))]
    _refuse_idle_keys(job, [*own, *schema.inference_keys(), *(["model"] if composed.run is None else [])])
    path = store.expanded(composed.run or composed.model.name).resolve()
    if (checkpoint := store.find_final(path)) is not None:
        config = changed(_from_run(schema, composed, job, checkpoint, own), {"run": str(path)})
        if job.names("data.valid", "data.test"):  # these two describe the files that the run was trained on
            described = [f"data.{key}" for key in ("columns", "root") if hasattr(config.data, key)]
            stale = [key for key in described if not any(name.startswith(key) for name in job.settings())]
            config = changed(config, dict.fromkeys(stale))
        if not reads_corpus:
            config = changed(config, job.unnamed(config.keys_for_use(Checkpoint.open(checkpoint).side_files())))
    else:
        config = _published(resolve(schema, composed, job, defaults=named_model(schema, composed, job)), path, job)
    return JobSpec(changed(config, job.unnamed(config.reported_keys())), RunFolder(job.folder.resolve()), checkpoint)


def _published(config: Any, path: Path, job: Job) -> Any:
    if config.run is not None:
        named = {key: value for key, value in plain(config.model).items() if job.names(f"model.{key}")}
        found = {"name": str(path), "family": _family(path)}
        config = changed(config, {"model": {key: found[key] for key in found if hasattr(config.model, key)} | named})
    if not config.model.pretrained:
        raise InputError(f"{config.model.name} has no published weights. Train it, and name that run with run=.")
    return config


def averaging_origin(schema: type[Config], composed: DictConfig, job: Job) -> tuple[JobSpec, list[RunFolder]]:
    own = [*JOB_KEYS, "keymap", "dry_run"]
    _refuse_idle_keys(job, [*own, *schema.inference_keys()])
    named = list(composed.run) if isinstance(composed.run, ListConfig) else [composed.run]
    if not named or None in named:
        raise InputError("Name the run to average: run=RUN. For merge=soup, name a sweep or a list of runs.")
    paths = [str(store.expanded(str(path)).resolve()) for path in named]
    runs = [RunFolder(run) for run in dict.fromkeys(run for path in paths for run in _runs_in(Path(path)))]
    config = changed(_from_run(schema, composed, job, runs[0].path, own), {"run": paths if paths[1:] else paths[0]})
    with located("merge."):
        _check_merge(config.merge, job, len(runs))
    return JobSpec(config, RunFolder(job.folder.resolve())), runs


def _from_run(schema: type[Config], composed: DictConfig, job: Job, run: Path, own: Sequence[str]) -> Any:
    """That run's config, but for the keys ``own``."""
    if (saved := saved_config(run, job)) is None:
        raise InputError(f"run: {run} has no {CONFIG}. For other files, use tools/average_checkpoints.py.")
    values: Any = OmegaConf.to_container(composed, resolve=True)
    saved = {key: value for key, value in saved.items() if key not in JOB_KEYS} | {key: values[key] for key in own}
    return resolve(schema, composed, job, saved, {"wandb.name": None, "wandb.group": None})


def _refuse_idle_keys(job: Job, effective: Sequence[str]) -> None:
    effective = [*effective, *_OF_ANY_JOB]
    for key in job.settings():
        if key in ("experiment", "data.augment"):
            log.warning("%s has no effect here: the run's own config is used, and nothing is trained.", key)
        elif not any(f"{key}.".startswith(f"{known}.") for known in effective):
            raise InputError(f"{key} has no effect here, since nothing is trained. These do: {', '.join(effective)}.")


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


def _runs_in(path: Path) -> list[Path]:
    """The run itself, or a sweep's finished runs."""
    if store.list_checkpoints(path / "checkpoints"):
        return [path]
    if not path.is_dir() or store.is_checkpoint(path):
        fault = "is not a run folder; tools/average_checkpoints.py averages files"
        raise InputError(f"run: {path} {fault if path.exists() else 'does not exist'}.")
    with_results = [file.parent for file in path.glob("*/results.json")]
    finished = [run for run in with_results if store.list_checkpoints(run / "checkpoints")]
    if not finished:
        raise InputError(f"run: {path} has no checkpoints, and holds no finished run that has.")
    return sorted(finished, key=lambda run: (len(run.name), run.name))


def _check_merge(merge: MergeConfig, job: Job, runs: int) -> None:
    require_choice("name", merge.name, _MERGE_KEYS)
    # One sweep may cross several ways of averaging with a key that only some of them use.
    takes = _MERGE_KEYS[merge.name]
    for key in ("k", "alpha", "first", "last"):
        if job.sweep is None and job.names(f"merge.{key}") and key not in takes:
            raise InputError(f"{key} has no effect on merge={merge.name}, which takes {', '.join(takes)}.")
    if merge.k is not None or merge.name not in ("soup", "wise"):
        require_int("k", merge.k, 1)
    if not 0 <= merge.alpha <= 1:
        raise InputError(f"alpha is the share of the fine-tuned weights, from 0 to 1, not {merge.alpha}.")
    if merge.name == "soup" and runs < 2:
        raise InputError("name is soup, which mixes several runs. Give run= a sweep folder, or a list of runs.")
    if merge.name != "soup" and runs > 1:
        fault = f"name is {merge.name}, which takes one run, and run= holds {runs}."
        raise InputError(f"{fault} Name one, or use merge=soup.")
