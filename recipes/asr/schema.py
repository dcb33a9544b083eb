"""The config keys of speech recognition."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..common.schema import Config, DataConfig, ModelConfig, RunKeys, Section

#: In the generation config of a Whisper whose rows had languages of their own.
TRAINED_LANGUAGES = "frostline_languages"


@dataclass
class AsrModelConfig(ModelConfig):
    family: str = "whisper"
    window: str = "merged"
    long_audio: bool = True
    embedding_rows: str = "corpus"
    dropout: float | None = None
    layerdrop: float | None = None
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
    hold_out: str = "speakers"
    restyle: bool = True


@dataclass
class AsrDecodeConfig(Section):
    #: None for the model's own, in its generation config.
    beams: int | None = None
    cut_loops: bool = True


@dataclass
class SelfsupConfig(Section):
    enabled: bool = False
    codebook: int = 512
    mask_share: float = 0.4
    mask_seconds: float = 0.2


@dataclass
class AsrConfig(Config):
    model: AsrModelConfig = field(default_factory=AsrModelConfig)
    data: AsrDataConfig = field(default_factory=AsrDataConfig)
    decode: AsrDecodeConfig = field(default_factory=AsrDecodeConfig)
    selfsup: SelfsupConfig = field(default_factory=SelfsupConfig)

    @staticmethod
    def inference_keys() -> tuple[str, ...]:
        return "model.window", "decode"

    @staticmethod
    def training_keys() -> tuple[str, ...]:
        return *Config.training_keys(), "model.window", "model.long_audio", "model.embedding_rows"

    def keys_for_use(self, files: Mapping[str, bytes]) -> dict[str, Any]:
        """Where rows had languages of their own, data.language was only for those that had none."""
        return (
            {"data.language": None}
            if TRAINED_LANGUAGES in json.loads(files.get("generation_config.json", "{}"))
            else {}
        )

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
