"""What a run stores of its config, and of its recipe."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.errors import located
from ....core.storage.stored import Checkpoint
from ..schema import Config
from . import ownership
from .migration import Migrated, migrate
from .values import plain
from .yaml_files import dump, read_yaml

log = logging.getLogger(__name__)

CONFIG = "config.yaml"
#: Kept in each checkpoint: what a resume needs to know of the run besides its config.
NOTES = "run.json"
#: The keys of a job about a run, which are none of the model's.
JOB_KEYS = ("run", "merge")
#: These say where a machine writes and reports, and nothing about the model.
_LOCAL_SECTIONS = ("wandb", "cache")


@dataclass(frozen=True)
class SourceRun:
    """The checkpoint of one of our runs that a job resumes or starts from, with that run's config and notes."""

    checkpoint: Checkpoint
    config: Mapping[str, Any]
    notes: Mapping[str, Any]
    #: False for ``init``, which takes only the weights.
    continued: bool = True

    @classmethod
    def open(cls, folder: Path | None, continued: bool = True) -> "SourceRun | None":
        """None where there is no checkpoint, or no recipe saved it."""
        if folder is None or CONFIG not in (checkpoint := Checkpoint.open(folder)).files:
            return None
        file = checkpoint.file(CONFIG)
        run = _migrated(file, _portable(read_yaml(file)), checkpoint.record)
        return cls(checkpoint, run.config, run.notes, continued)

    @property
    def recipe(self) -> str | None:
        name: str | None = self.notes.get("recipe")
        return name


def read_config(file: Path) -> dict[str, Any]:
    """A stored config, up to date and without its ``wandb`` and ``cache`` sections."""
    return _migrated(file, _portable(read_yaml(file))).config


def config_for_job(file: Path, named: Collection[str] = ()) -> dict[str, Any]:
    """A stored config as the base of a job, which is told what has changed in it.

    ``named`` are the keys that the command line sets.
    """
    run = _migrated(file, ownership.trusted_part(file, named))
    if run.changes:
        log.info("The config of %s is brought up to date.\n  %s", file.parent, "\n  ".join(run.changes))
    return run.config


def to_yaml(config: Config) -> str:
    values = plain(config)
    return dump(values) + ownership.signature(values)


def _portable(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _LOCAL_SECTIONS}


def _migrated(file: Path, config: Mapping[str, Any], record: Callable[[str], Any] = lambda name: None) -> Migrated:
    with located(str(file)):
        return migrate(config, record)
