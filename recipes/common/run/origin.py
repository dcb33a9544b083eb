"""Where a job starts from (nothing, ``init`` or ``resume``), where it writes, and with which config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ....core.errors import InputError, located
from ....core.storage import store
from ..cli.job import Job
from ..cli.keys import flatten
from ..cli.overrides import argument, escaped
from ..config import ownership
from ..config.idle_keys import refuse_idle_keys
from ..config.learning_rate import with_learning_rate
from ..config.resolver import FORGOTTEN, absolute, resolve
from ..config.saved import CONFIG, SourceRun, config_for_job, read_config
from ..config.values import changed, plain, to_config
from ..config.yaml_files import read_yaml
from ..models import peft, presets
from ..schema import Config
from .folder import RunFolder
from .ranking import winner_of
from .runs import is_sweep
from .tracking import check_wandb


@dataclass
class JobSpec:
    config: Any
    folder: RunFolder
    #: The run or checkpoint to resume or to run. It is ``folder`` itself for a resume that is no branch.
    source: Path | None = None
    #: The keys in which a resume differs from the saved config.
    changed: Sequence[str] = ()
    #: True where the folder's W&B run is in someone else's project.
    needs_new_identity: bool = False

    def __post_init__(self) -> None:
        check_wandb(self.config.wandb)

    @property
    def in_place(self) -> bool:
        return self.source == self.folder.path


def training_origin(schema: type[Config], composed: DictConfig, job: Job) -> JobSpec:
    if "name" not in composed.get("optim", {}):
        raise InputError(
            f"This config lacks the recipe's defaults. Begin its file with 'defaults: [{job.task}, _self_]', "
            "and give its folder with --config-dir."
        )
    if composed.init is not None and is_sweep(sweep := store.expanded(composed.init)):
        composed.init = escaped(str(winner_of(sweep)))
    folder = job.folder.resolve()
    source = _resume_source(composed.resume, job)
    if source is not None and job.timestamped and job.sweep is None and not store.is_checkpoint(source):
        folder = source
    if source is not None and (saved := saved_config(source, job)) is not None:
        origin = _resumed(schema, composed, job, RunFolder(folder), source, saved)
    elif source is not None and RunFolder(source).is_used() and store.find_checkpoint(source) is None:
        fault = f"resume: {source} has no {CONFIG} and no checkpoint, so it is not a run."
        raise InputError(f"{fault} Choose another folder.")
    else:
        config = resolve(schema, composed, job, defaults=_model_of(schema, composed, job))
        origin = JobSpec(config, RunFolder(folder), source)
    refuse_idle_keys(origin.config, job)
    return origin


def saved_config(source: Path, job: Job) -> Mapping[str, Any] | None:
    """Of a run, or of a checkpoint, as far as it has a say here. Another recipe's is refused."""
    file = _config_file(source, job)
    return None if file is None else config_for_job(file, job.settings())


def _config_file(source: Path, job: Job) -> Path | None:
    if store.is_checkpoint(source) or not (source / CONFIG).exists():
        stored = SourceRun.open(store.find_checkpoint(source))
        file = stored.checkpoint.file(CONFIG) if stored else None
    else:
        stored = RunFolder(source).any_checkpoint()
        file = source / CONFIG
    if stored and stored.recipe not in (None, job.task):
        raise InputError(f"{source} was not trained by the {job.task} recipe. Use the scripts of {stored.recipe}.")
    return file


def _resumed(
    schema: type[Config], composed: DictConfig, job: Job, folder: RunFolder, source: Path, saved: Mapping[str, Any]
) -> JobSpec:
    if "merge" in saved:
        raise InputError(f"resume: {source} is an average. Train on from it with {argument('init', source)}")
    if "run" in saved:
        raise InputError(f"resume: {source} is an evaluation, and holds no weights. Name the run that it scored.")
    with located(str(source / CONFIG)):
        base = to_config(schema, saved)
    config = resolve(schema, composed, job, saved)
    if config.init != absolute(base.init) and store.find_checkpoint(source):
        raise InputError("init starts from step 0 and resume from a checkpoint. Give one of them.")
    if len({(own.adapter.name, own.model.lr, own.adapter.lr) for own in (base, config)}) > 1:
        config = with_learning_rate(changed(config, {"optim.lr": composed.optim.get("lr")}))
    origin = JobSpec(config, folder, source, _changed_keys(base, config))
    stored = read_yaml(folder.config) if origin.in_place and folder.config.is_file() else None
    if stored and not ownership.is_own(folder.config, stored):
        folder.refuse_links()
        theirs = flatten(stored)
        project = theirs.get("wandb.entity"), theirs.get("wandb.project")
        origin.needs_new_identity = project != (config.wandb.entity, config.wandb.project)
    if origin.in_place and (moved := [key for key in origin.changed if job.sweeps(key)]):
        raise InputError(
            f"{folder.path} holds the job of another {moved[0]}. Repeat the sweep with its values in their first "
            "order, or choose another hydra.sweep.dir."
        )
    return origin


def _changed_keys(saved: Config, config: Config) -> list[str]:
    old = flatten(plain(saved))
    new = flatten(plain(config))
    # The steps of a gradual rule are worked out, and only then saved.
    gradual = [name for name, rule in config.freeze.rules.items() if rule.gradual and not rule.until]
    derived = [f"freeze.rules.{name}.{end}" for name in gradual for end in ("start", "until")]
    passing = ("resume", "wandb.", "cache.", *FORGOTTEN, *derived)
    return [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(passing)]


def _resume_source(resume: str | None, job: Job) -> Path | None:
    if resume is None:
        return None
    if resume == "auto":
        if job.timestamped and not job.is_launched:
            raise InputError("resume=auto has nothing to find in a new folder. Give hydra.run.dir or hydra.sweep.dir.")
        return job.folder.resolve()
    path = store.expanded(resume).resolve()
    if path.name == "checkpoints" and RunFolder(path.parent).is_used():
        return path.parent
    if not path.exists():
        raise InputError(f"resume: {path} does not exist. Give a run folder, a checkpoint folder, or auto.")
    if is_sweep(path):
        raise InputError(
            f"resume: {path} is a sweep. Name one of its jobs, or repeat its command with "
            f"resume=auto {argument('hydra.sweep.dir', path)}"
        )
    if not (store.is_checkpoint(path) or RunFolder(path).is_used()):
        fault = f"resume: {path} is not a run or a checkpoint."
        raise InputError(f"{fault} For weights alone, use {argument('init', path)}")
    return path


def _model_of(schema: type[Config], composed: DictConfig, job: Job) -> dict[str, object]:
    """``init`` from one of our runs, or from an adapter, brings its model, unless the command names another."""
    named = named_model(schema, composed, job)
    if (init := composed.init) is None:
        return named
    if not store.expanded(init).exists():
        fault = f"init: {init} does not exist."
        raise InputError(f"{fault} Give a run, a checkpoint or a weight file; a hub id is model.name.")
    names_model = job.names("model", "model.name")
    if peft.is_adapter(folder := store.expanded(init)):
        sizes = peft.adapter_keys(folder) if composed.adapter.name == "lora" else {}
        if names_model:
            return sizes | named
        with located(f"The base model of {folder}"):
            return sizes | _keys_of(peft.base_model(folder), schema, composed, job)
    checkpoint = store.find_final(folder)
    file = checkpoint and _config_file(checkpoint, job)
    if not file or names_model:
        return named
    keys = flatten({"model": read_config(file)["model"]})
    return {key: value for key, value in keys.items() if key not in schema.training_keys()}


def named_model(schema: type[Config], composed: DictConfig, job: Job) -> dict[str, object]:
    """``model.name`` picks the family, and with it the other model keys."""
    name = composed.model.name
    if not job.names("model.name") or store.find_final(store.expanded(name)):
        return {}
    return _keys_of(name, schema, composed, job)


def _keys_of(name: str, schema: type[Config], composed: DictConfig, job: Job) -> dict[str, object]:
    return presets.model_keys(name, composed.model, job.model_preset, plain(schema().model))
