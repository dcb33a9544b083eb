"""Where a job starts from (nothing, ``init`` or ``resume``), where it writes, and with which config."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, get_type_hints

from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from ....core.errors import InputError, located
from ....core.storage import store
from ....core.storage.store import expanded
from ..cli.job import Job
from ..cli.overrides import argument
from ..config.resolver import FORGOTTEN, overlay
from ..schema import SPLITS, Config, ConfigT, flatten, literal, to_config
from .folder import CONFIG, NOTES, RunFolder

log = logging.getLogger(__name__)


@dataclass
class Origin(Generic[ConfigT]):
    config: ConfigT
    folder: RunFolder
    #: The run or checkpoint to resume. It is ``folder`` itself unless the job is a branch.
    source: Path | None
    #: The keys in which a resume differs from the saved config.
    changed: Sequence[str] = ()

    @property
    def in_place(self) -> bool:
        return self.source == self.folder.path


def resolve(schema: type[ConfigT], composed: DictConfig, job: Job) -> Origin[ConfigT]:
    values = resolved(composed)
    config = to_config(schema, values)
    folder, source = job.folder.resolve(), _resume_source(config.resume, job)
    if source is not None and job.timestamped and job.sweep is None and not store.is_checkpoint(source):
        folder = source
    saved, base = None if source is None else _saved_config(source), None
    if source is not None and saved is not None:
        if "merge" in saved:
            raise InputError(f"resume: {source} is an average. Train on from it with {argument('init', source)}")
        if "run" in saved:
            raise InputError(f"resume: {source} is an evaluation, and holds no weights. Name the run that it scored.")
        with located(str(source / CONFIG)):
            base = to_config(schema, _of_this_task(schema, saved, job))
        config = to_config(schema, overlay(asdict(base), values, job, flatten(saved)))
        if job.names("init") and _absolute(config.init) != base.init and store.find_checkpoint(source):
            raise InputError("init starts from step 0 and resume from a checkpoint. Give one of them.")
    elif source is not None and RunFolder(source).is_used() and store.find_checkpoint(source) is None:
        raise InputError(
            f"resume: {source} has no {CONFIG} and no checkpoint, so it is not a run. Choose another folder."
        )
    elif config.init is not None:
        _inherit_model(schema, composed, expanded(config.init), job)
        config = to_config(schema, resolved(composed))
    make_paths_absolute(config)
    origin = Origin(config, RunFolder(folder), source, [] if base is None else _changed_keys(base, config))
    if origin.in_place and (moved := [key for key in origin.changed if job.sweeps(key)]):
        raise InputError(
            f"{folder} holds the job of another {moved[0]}. Repeat the sweep with its values in their first order, "
            "or choose another hydra.sweep.dir."
        )
    if job.names("model.lr") and config.optim.get("lr") != config.model.lr:
        log.warning("model.lr is only the default of optim.lr, and has no effect here. Set optim.lr.")
    return origin


def _of_this_task(schema: type, saved: dict[str, Any], job: Job, ignored: Sequence[str] = ()) -> dict[str, Any]:
    """A saved config does not name its task, but each task has data keys of its own."""
    own = get_type_hints(schema)["data"].__dataclass_fields__
    if sum(key not in own for key in saved.get("data", {})) > 1:
        raise InputError(f"It was not trained by the {job.task} recipe. Use the scripts of its own recipe.")
    return {key: value for key, value in saved.items() if key not in ignored}


def _changed_keys(saved: Config, config: Config) -> list[str]:
    old, new = flatten(asdict(saved)), flatten(asdict(config))
    # The steps of a gradual rule are worked out, and only then saved.
    derived = [f"freeze.rules.{name}." for name, rule in config.freeze.rules.items() if rule.gradual and not rule.until]
    passing = (
        "resume",
        "wandb.",
        "cache.",
        *FORGOTTEN,
        *(rule + step for rule in derived for step in ("start", "until")),
    )
    return [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(passing)]


def resolve_from_run(schema: type[ConfigT], composed: DictConfig, job: Job, run: Path, own: Sequence[str]) -> ConfigT:
    """The config of a job about ``run``: that run's, with the command line and the keys ``own`` over it."""
    values = resolved(composed)
    to_config(schema, values)
    if (saved := _saved_config(run)) is None:
        raise InputError(f"run: {run} has no {CONFIG}. For other files, use tools/average_checkpoints.py.")
    with located(str(run)):
        saved = _of_this_task(schema, saved, job, ignored=("run", "merge"))
    saved = asdict(to_config(schema, saved)) | {key: values[key] for key in own}
    saved["wandb"] |= {"name": None, "group": None}
    config = to_config(schema, overlay(saved, values, job))
    make_paths_absolute(config)
    return config


def resolved(composed: DictConfig) -> Any:
    return OmegaConf.to_container(composed, resolve=True)


def make_paths_absolute(config: Config) -> None:
    config.init, config.tokenizer.path = _absolute(config.init), _absolute(config.tokenizer.path)
    config.cache.dir = _absolute(config.cache.dir)
    for key in (*SPLITS, "root"):
        if isinstance(given := getattr(config.data, key, None), list):
            setattr(config.data, key, [_absolute(str(path)) for path in given])
        elif isinstance(given, str):
            setattr(config.data, key, _absolute(given))
    if os.path.isfile(os.path.join(config.model.name, "config.json")):
        config.model.name = os.path.abspath(config.model.name)


def to_yaml(config: Config) -> str:
    return OmegaConf.to_yaml(asdict(config))


def read_config(checkpoint: store.Stored) -> dict[str, Any] | None:
    """The config of the run that saved a checkpoint. None if no recipe saved it."""
    return read_yaml(checkpoint.file(CONFIG)) if CONFIG in checkpoint.meta["files"] else None


def read_notes(checkpoint: store.Stored | None, named: str | None) -> dict[str, Any]:
    """What the checkpoint records of its run besides the config; for a new run, a first record.

    ``named`` is the experiment on the command line.
    """
    if checkpoint is None or NOTES not in checkpoint.meta["files"]:
        return {"experiment": named}
    notes: dict[str, Any] = json.loads(checkpoint.file(NOTES).read_bytes())
    if named not in (None, notes["experiment"]):
        raise InputError(
            f"A resume cannot switch to the experiment {named}. Give the keys to change, "
            f"or start that experiment from these weights with {argument('init', checkpoint.folder)}"
        )
    return notes


def _absolute(path: str | None) -> str | None:
    """Saved paths must hold from any working directory."""
    return None if path is None else os.path.abspath(os.path.expanduser(path))


def _resume_source(resume: str | None, job: Job) -> Path | None:
    if resume is None:
        return None
    if resume == "auto":
        if job.timestamped and not job.names("launcher"):  # a requeued job keeps its folder
            log.warning("resume=auto has nothing to find in a new folder. Give hydra.run.dir (or hydra.sweep.dir).")
        return job.folder.resolve()
    path = expanded(resume).resolve()
    if path.name == "checkpoints" and RunFolder(path.parent).is_used():
        return path.parent
    if not path.exists():
        raise InputError(f"resume: {path} does not exist. Give a run folder, a checkpoint folder, or auto.")
    if (path / "multirun.yaml").exists():
        raise InputError(
            f"resume: {path} is a sweep. Name one of its jobs, or repeat its command with "
            f"resume=auto {argument('hydra.sweep.dir', path)}"
        )
    if not (store.is_checkpoint(path) or RunFolder(path).is_used()):
        raise InputError(
            f"resume: {path} is not a run or a checkpoint. For weights alone, use {argument('init', path)}"
        )
    return path


def _saved_config(source: Path) -> dict[str, Any] | None:
    if not store.is_checkpoint(source) and (source / CONFIG).exists():
        return read_yaml(source / CONFIG)
    checkpoint = store.find_checkpoint(source)
    return None if checkpoint is None else read_config(store.Stored(checkpoint))


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        content: Any = OmegaConf.to_container(OmegaConf.load(file), resolve=False)
    except (YAMLError, ValueError) as error:
        raise InputError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(content, dict) or "trainer" not in content:
        raise InputError(f"{file} is not the config of a run. Each checkpoint has a copy to restore it from.")
    return content


def _inherit_model(schema: type[Config], composed: DictConfig, init: Path, job: Job) -> None:
    """``init`` from one of our runs brings that run's model, unless the command names another."""
    if not init.exists():
        raise InputError(
            f"init: {init} does not exist. Give a run, a checkpoint or a weight file; a hub id is model.name."
        )
    checkpoint = store.find_final(init)
    saved = None if checkpoint is None else read_config(store.Stored(checkpoint))
    if saved is not None:
        with located(f"init: {init}"):
            _of_this_task(schema, saved, job, ignored=("run", "merge"))
    if saved is not None and not job.names("model", "model.name"):
        for key, value in literal(saved["model"]).items():
            if not job.names(f"model.{key}"):
                composed.model[key] = value
