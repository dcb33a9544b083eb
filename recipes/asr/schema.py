"""The config keys of speech recognition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..common.schema import Config, DataConfig, ModelConfig, RunKeys, Section


@dataclass
class AsrModelConfig(ModelConfig):
    family: str = "whisper"
    # The Whisper presets set these four. A run saved without one must go on as it began.
    window: str = "trim"
    full_share: float = 0.0
    long_audio: bool = False
    embedding_rows: str = "all"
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
    keep_empty: bool = False


@dataclass
class AsrDecodeConfig(Section):
    beams: int = 1
    cut_loops: bool = False


@dataclass
class AsrConfig(Config):
    model: AsrModelConfig = field(default_factory=AsrModelConfig)
    data: AsrDataConfig = field(default_factory=AsrDataConfig)
    decode: AsrDecodeConfig = field(default_factory=AsrDecodeConfig)

    @staticmethod
    def inference_keys() -> tuple[str, ...]:
        return "model.window", "decode"

    @staticmethod
    def kept_keys() -> tuple[str, ...]:
        return "model.window", "model.lr", "model.long_audio", "model.embedding_rows"

    def keys_of_weights(self, trained_with: Mapping[str, Any] | None) -> dict[str, Any]:
        """The merged window stands for the full one. Only weights that were trained on a trimmed one work on it."""
        if self.model.family != "whisper":
            return {}
        if trained_with and trained_with["model"]["window"] == "trim":
            return {"model.window": "trim"}
        return {} if self.model.window == "merged" else {"model.window": "full"}

    def reported_keys(self) -> dict[str, Any]:
        """Other programs give Whisper its whole window, and write a loop out."""
        if self.model.family != "whisper":
            return {}
        window = {"model.window": "full"} if self.model.window == "merged" else {}
        return window | ({"decode.cut_loops": False} if self.decode.cut_loops else {})


@dataclass
class TranscribeKeys(RunKeys):
    audio: Any = None
    format: str = "text"
    out: str | None = None


@dataclass
class TranscribeConfig(AsrConfig, TranscribeKeys):
    pass
