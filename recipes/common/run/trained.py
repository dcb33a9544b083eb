"""The origin of a job that trains nothing: a run, several runs, or a published model."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from ....core.errors import InputError, located, require_choice, require_int
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ..cli.job import Job
from ..cli.keys import flatten
from ..cli.overrides import argument
from ..config.resolver import resolve
from ..config.saved import CONFIG, JOB_KEYS
from ..config.values import changed, plain
from ..schema import Config, MergeConfig, RunKeys
from .folder import RunFolder
from .origin import JobSpec, named_model, saved_config
from .ranking import winner_of
from .runs import MERGE_KEYS, read_jobs

log = logging.getLogger(__name__)

_OF_ANY_JOB = ("data", "cache", "wandb", "trainer.device", "trainer.precision")


def model_origin(schema: type[Config], composed: DictConfig, job: Job, reads_corpus: bool) -> JobSpec:
    """Its source is the checkpoint with the weights. A published model has none."""
    if composed.run is None and not job.names("model", "model.name"):
        raise InputError("Name the model: run=RUN_OR_CHECKPOINT, or model=PRESET for a published one.")
    if not isinstance(composed.run, str | None):
        raise InputError("run takes one folder. To go through several, sweep: -m run=A,B")
    of_job = [base for base in schema.__mro__ if issubclass(base, RunKeys) and not issubclass(base, Config)]
    own = ["dry_run", *(key.name for key in fields(of_job[0]))]
    _refuse_idle_keys(job, [*own, *schema.inference_keys(), *(["model"] if composed.run is None else [])])
    path = winner_of(store.expanded(composed.run or composed.model.name).resolve())
    if (checkpoint := store.find_final(path)) is not None:
        # These two describe the files that the run was trained on.
        stale = [f"data.{key}" for key in ("columns", "root") if hasattr(schema().data, key)]
        inputs = ("data.valid", "data.test") if reads_corpus else ("data.train",)  # the last is label.py's
        defaults = dict.fromkeys(stale if job.names(*inputs) else [])
        config = changed(_from_run(schema, composed, job, checkpoint, own, defaults), {"run": str(path)})
        if not reads_corpus:
            config = changed(config, job.unnamed(config.keys_for_use(Checkpoint.open(checkpoint).side_files())))
    else:
        model = named_model(schema, composed, job) if composed.run is None else _exported_model(schema, path)
        config = resolve(schema, composed, job, defaults=model)
        if not config.model.pretrained:
            raise InputError(f"{config.model.name} has no published weights. Train it, and name that run with run=.")
    return JobSpec(changed(config, job.unnamed(config.reported_keys())), RunFolder(job.folder.resolve()), checkpoint)


def _exported_model(schema: type[Config], folder: Path) -> dict[str, object]:
    found = {"name": str(folder), "family": _family(folder)}
    return flatten({"model": {key: found.get(key, default) for key, default in plain(schema().model).items()}})


def averaging_origin(schema: type[Config], composed: DictConfig, job: Job) -> tuple[JobSpec, list[RunFolder]]:
    own = [*JOB_KEYS, "keymap", "dry_run"]
    _refuse_idle_keys(job, [*own, *schema.inference_keys()])
    paths = [str(path) for path in runs_to_average(composed)]
    runs = [RunFolder(run) for run in dict.fromkeys(run for path in paths for run in _runs_in(Path(path)))]
    config = changed(_from_run(schema, composed, job, runs[0].path, own, {}), {"run": paths if paths[1:] else paths[0]})
    with located("merge."):
        _check_merge(config.merge, job, len(runs))
    return JobSpec(config, RunFolder(job.folder.resolve())), runs


def runs_to_average(composed: DictConfig) -> list[Path]:
    """A sweep stands for its winner, but a soup takes all of it."""
    named = list(composed.run) if isinstance(composed.run, ListConfig) else [composed.run]
    if not named or None in named:
        raise InputError("Name the run to average: run=RUN. For merge=soup, name a sweep or a list of runs.")
    paths = [store.expanded(str(path)).resolve() for path in named]
    return paths if composed.merge.name == "soup" else [winner_of(path) for path in paths]


def _from_run(
    schema: type[Config], composed: DictConfig, job: Job, run: Path, own: Sequence[str], defaults: Mapping[str, object]
) -> Any:
    """That run's config, but for the keys ``own``."""
    if (saved := saved_config(run, job)) is None:
        raise InputError(f"run: {run} has no {CONFIG}. For other files, use tools/average_checkpoints.py.")
    values: Any = OmegaConf.to_container(composed, resolve=True)
    saved = {key: value for key, value in saved.items() if key not in JOB_KEYS} | {key: values[key] for key in own}
    return resolve(schema, composed, job, saved, {"wandb.name": None, "wandb.group": None, **defaults})


def _refuse_idle_keys(job: Job, effective: Sequence[str]) -> None:
    effective = [*effective, *_OF_ANY_JOB]
    for key, value in job.settings().items():
        if key == "experiment" and value.startswith("average/"):
            continue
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
    raise InputError(f"run: {folder} holds no checkpoint.")


def _runs_in(path: Path) -> list[Path]:
    """The run itself, or a sweep's finished runs."""
    if store.list_checkpoints(path / "checkpoints"):
        return [path]
    if not path.is_dir() or store.is_checkpoint(path):
        fault = "is not a run folder; tools/average_checkpoints.py averages files"
        raise InputError(f"run: {path} {fault if path.exists() else 'does not exist'}.")
    finished = [job.folder.path for job in read_jobs(path) if job.results and job.folder.checkpoints.is_dir()]
    if not finished:
        raise InputError(f"run: {path} has no checkpoints, and holds no finished run that has.")
    return finished


def _check_merge(merge: MergeConfig, job: Job, runs: int) -> None:
    require_choice("name", merge.name, MERGE_KEYS)
    # One sweep may cross several ways of averaging with a key that only some of them use.
    takes = MERGE_KEYS[merge.name]
    for key in ("k", "alpha", "first", "last"):
        if job.sweep is None and key not in takes and getattr(merge, key) != getattr(MergeConfig, key):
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
