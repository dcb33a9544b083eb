"""The config keys of translation."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    beams: int = 1
    length_penalty: float = 1.0


@dataclass
class TranslationConfig(Config):
    model: TranslationModelConfig = field(default_factory=TranslationModelConfig)
    data: TranslationDataConfig = field(default_factory=TranslationDataConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)

    @staticmethod
    def inference_keys() -> tuple[str, ...]:
        return "decode", "model.max_length"

    def published_keys(self) -> dict[str, Any]:
        """An exported folder is searched as it was when exported."""
        keys = {}
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads(Path(self.model.name, "generation_config.json").read_bytes())
            keys["decode.beams"] = stored["num_beams"]
            keys["decode.length_penalty"] = stored["length_penalty"]
        return keys


@dataclass
class TranslateKeys(RunKeys):
    input: str | None = None


@dataclass
class TranslateConfig(TranslationConfig, TranslateKeys):
    pass
