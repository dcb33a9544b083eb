"""The config keys of translation."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.schema import AveragingKeys, Config, DataConfig, ModelConfig, RunKeys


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
    # One table, or [source, target].
    train: Any = None
    valid: Any = None
    test: Any = None
    batch_size: int = 128
    batch_tokens: int = 1024
    source_language: str | None = None
    target_language: str | None = None


@dataclass
class DecodeConfig:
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

    def use_published_model(self, named: Callable[[str], bool]) -> None:
        """An exported folder is searched as it was when exported."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads(Path(self.model.name, "generation_config.json").read_bytes())
            for key, name in [("beams", "num_beams"), ("length_penalty", "length_penalty")]:
                if not named(f"decode.{key}"):
                    setattr(self.decode, key, stored[name])


@dataclass
class TranslationAverageConfig(TranslationConfig, AveragingKeys):
    pass


@dataclass
class TranslationEvaluateConfig(TranslationConfig, RunKeys):
    pass


@dataclass
class TranslateConfig(TranslationConfig, RunKeys):
    input: str | None = None
