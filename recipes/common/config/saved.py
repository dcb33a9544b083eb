"""What a run stores of its config, and of its recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.storage.stored import Checkpoint
from ..schema import Config
from . import ownership
from .values import plain
from .yaml_files import dump, read_yaml

CONFIG = "config.yaml"
#: Kept in each checkpoint: what a resume needs to know of the run besides its config.
NOTES = "run.json"
#: The keys of a job about a run, which are none of the model's.
JOB_KEYS = ("run", "merge")
# The first runs did not record their recipe. Each of the two that existed has a data key of its own.
_UNRECORDED = {"language": "asr", "source_language": "translation"}


@dataclass(frozen=True)
class Inherited:
    """The checkpoint of one of our runs that a job resumes or starts from, with that run's config."""

    checkpoint: Checkpoint
    config: Mapping[str, Any]
    #: False for ``init``, which takes only the weights.
    continued: bool = True

    @classmethod
    def open(cls, folder: Path | None, continued: bool = True) -> "Inherited | None":
        """None where there is no checkpoint, or no recipe saved it."""
        if folder is None or CONFIG not in (checkpoint := Checkpoint.open(folder)).files:
            return None
        return cls(checkpoint, read_yaml(checkpoint.file(CONFIG)), continued)

    @property
    def recipe(self) -> str | None:
        unrecorded = next((name for key, name in _UNRECORDED.items() if key in self.config["data"]), None)
        name: str | None = (self.checkpoint.record(NOTES) or {}).get("recipe", unrecorded)
        return name


def to_yaml(config: Config) -> str:
    values = plain(config)
    return dump(values) + ownership.signature(values)
