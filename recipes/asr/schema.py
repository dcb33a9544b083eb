"""The config keys of speech recognition."""

from dataclasses import dataclass, field

from ..common.schema import AveragingKeys, Config, DataConfig, ModelConfig


@dataclass
class AsrModelConfig(ModelConfig):
    family: str = "whisper"
    window: str = "trim"
    dropout: float | None = None
    # The Conformer's sizes. A hub model has its own.
    mels: int | None = None
    dim: int | None = None
    layers: int | None = None
    heads: int | None = None
    kernel: int | None = None


@dataclass
class AsrDataConfig(DataConfig):
    language: str | None = None
    augment: bool = False


@dataclass
class AsrConfig(Config):
    model: AsrModelConfig = field(default_factory=AsrModelConfig)
    data: AsrDataConfig = field(default_factory=AsrDataConfig)


@dataclass
class AsrAverageConfig(AsrConfig, AveragingKeys):
    pass
