"""All that a task of your own is made of. docs/add-a-task.md shows one."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from .asr.audio import RATE, read as read_audio
from .asr.audio.features import LogMel
from .asr.corpus import Clips, check_data, load_clips
from .asr.formats.manifest import Limits
from .asr.schema import AsrDataConfig
from .classification.corpus import load_texts
from .common.data.corpus import Corpus
from .common.data.revisions import at_stored_commits
from .common.models.base import Batch, Model, Published
from .common.models.source import Source
from .common.recipe import Inference, Recipe
from .common.schema import Config, RunKeys
from .common.scoring import Accuracy, Metric

__all__ = [
    "RATE",
    "Accuracy",
    "Batch",
    "Config",
    "Corpus",
    "Inference",
    "LogMel",
    "Metric",
    "Model",
    "Published",
    "Recipe",
    "RunKeys",
    "Source",
    "SpeechConfig",
    "read_audio",
    "speech_data",
    "table_data",
]

_LONGEST_CLIP_SECONDS = 60


@dataclass
class SpeechConfig(Config):
    """With the data keys that ``speech_data`` reads."""

    data: AsrDataConfig = field(default_factory=AsrDataConfig)


def speech_data(config: SpeechConfig, source: Source, splits: Collection[str]) -> Clips:
    """Clips in any speech format. An example has a ``clip`` for ``read_audio``, and its text as ``target``."""
    check_data(config.data, splits)
    return load_clips(
        at_stored_commits(config.data, source.run), splits, Limits(_LONGEST_CLIP_SECONDS, len), config.cache
    )


def table_data(config: Config, source: Source, splits: Collection[str]) -> Corpus[Any]:
    """Any table of texts and labels. An example has a ``text``, and its label as ``target``."""
    return load_texts(at_stored_commits(config.data, source.run), splits, ())
