"""The config keys of speech recognition."""

from dataclasses import dataclass, field

from ..common.schema import Config, DataConfig, ModelConfig


@dataclass
class AsrModelConfig(ModelConfig):
    window: str = "trim"
    dropout: float | None = None


@dataclass
class AsrDataConfig(DataConfig):
    language: str | None = None
    augment: bool = False


@dataclass
class AsrConfig(Config):
    model: AsrModelConfig = field(default_factory=AsrModelConfig)
    data: AsrDataConfig = field(default_factory=AsrDataConfig)
