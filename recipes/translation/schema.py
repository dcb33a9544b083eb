"""The config keys of translation."""

from dataclasses import dataclass, field

from ..common.schema import Config, DataConfig, ModelConfig, RunKeys, Section


@dataclass
class TranslationModelConfig(ModelConfig):
    family: str = "transformer"
    dropout: float | None = None
    label_smoothing: float = 0.0
    max_length: int = 256
    # The sizes of our transformer. A hub model has its own.
    dim: int | None = None
    layers: int | None = None
    heads: int | None = None
    ffn: int | None = None


@dataclass
class TranslationDataConfig(DataConfig):
    batch_size: int = 128
    batch_tokens: int = 1024
    source_language: str | None = None
    target_language: str | None = None


@dataclass
class DecodeConfig(Section):
    # Where these are null, the model's own generation config counts.
    beams: int | None = None
    length_penalty: float | None = None
    max_length: int | None = None


@dataclass
class TranslationConfig(Config):
    model: TranslationModelConfig = field(default_factory=TranslationModelConfig)
    data: TranslationDataConfig = field(default_factory=TranslationDataConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)

    @staticmethod
    def inference_keys() -> tuple[str, ...]:
        return "decode", "model.max_length"


@dataclass
class TranslateKeys(RunKeys):
    input: str | None = None
