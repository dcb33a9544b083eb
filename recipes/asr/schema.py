"""The config keys of speech recognition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..common.schema import Config, DataConfig, ModelConfig, RunKeys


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

    def keys_of_weights(self, trained_with: Mapping[str, Any] | None) -> dict[str, Any]:
        """Stock Whisper fails on a trimmed window until it is trained on one."""
        if self.model.family != "whisper":
            return {}
        return {"model.window": trained_with["model"]["window"] if trained_with else "full"}


@dataclass
class TranscribeKeys(RunKeys):
    audio: Any = None


@dataclass
class TranscribeConfig(AsrConfig, TranscribeKeys):
    pass
