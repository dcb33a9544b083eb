"""The config keys of speech recognition."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..common.schema import AveragingKeys, Config, DataConfig, ModelConfig, RunKeys


@dataclass
class AsrModelConfig(ModelConfig):
    family: str = "whisper"
    window: str = "trim"
    # The Whisper presets set it. A run saved without it must go on as it began.
    full_share: float = 0.0
    dropout: float | None = None
    # The Conformer's sizes. A hub model has its own.
    mels: int | None = None
    dim: int | None = None
    layers: int | None = None
    heads: int | None = None
    kernel: int | None = None


@dataclass
class AsrDataConfig(DataConfig):
    root: str | None = None
    language: str | None = None
    augment: bool = False


@dataclass
class AsrConfig(Config):
    model: AsrModelConfig = field(default_factory=AsrModelConfig)
    data: AsrDataConfig = field(default_factory=AsrDataConfig)

    @staticmethod
    def inference_keys() -> tuple[str, ...]:
        return ("model.window",)

    def use_published_model(self, named: Callable[[str], bool]) -> None:
        if self.model.family == "whisper" and not named("model.window"):
            self.model.window = "full"


@dataclass
class AsrAverageConfig(AsrConfig, AveragingKeys):
    pass


@dataclass
class AsrEvaluateConfig(AsrConfig, RunKeys):
    pass


@dataclass
class TranscribeConfig(AsrConfig, RunKeys):
    audio: Any = None
