"""What a run stores of its config, and of its recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from yaml import YAMLError

from ....core.errors import InputError
from ....core.storage.stored import Checkpoint
from ..schema import Config
from .values import plain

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
    return OmegaConf.to_yaml(plain(config))


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        content: Any = OmegaConf.to_container(OmegaConf.load(file), resolve=False)
    except (YAMLError, ValueError) as error:
        raise InputError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(content, dict) or "trainer" not in content:
        raise InputError(f"{file} is not the config of a run. Each checkpoint has a copy to restore it from.")
    return content
