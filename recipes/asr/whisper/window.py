"""How much of Whisper's 30 s window the encoder is given."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..audio import RATE, Samples
from ..audio.features import HOP, spec_augment
from . import merging

# Whisper ends a transcript when it hears silence, so a trimmed window keeps some.
_TAIL = RATE // 2
#: The samples for each of the encoder's positions.
_STRIDE = 2 * HOP


@dataclass(frozen=True)
class Window:
    #: "merged", "trim" or "full".
    kind: str
    seconds: float
    mels: int
    #: False where no step would use the encoder's outputs again.
    is_stored: bool = True

    @property
    def key(self) -> str | None:
        return self.kind if self.is_stored else None

    def features(self, samples: Samples, augment_seed: str | None) -> Tensor:
        length = self._length(len(samples))
        with torch.autocast("cpu", enabled=False):
            extracted = _extractor(self.mels)(samples, sampling_rate=RATE, max_length=length, return_tensors="pt")
        features: Tensor = extracted["input_features"][0].T
        return features if augment_seed is None else spec_augment(features, len(samples) / RATE, augment_seed)

    def _length(self, samples: int) -> int:
        """The samples that the features are made from: the clip, and silence after it."""
        frames = round(self.seconds * RATE / _STRIDE)
        kept = math.ceil(samples / _STRIDE) + merging.AFTER_CLIP
        if self.kind == "merged" and merging.gains(kept, frames):
            frames = kept + merging.SPARE
        elif self.kind == "trim":
            frames = min(math.ceil((samples + _TAIL) / _STRIDE), frames)
        return frames * _STRIDE


@cache
def _extractor(mels: int) -> Any:
    from transformers import WhisperFeatureExtractor

    return WhisperFeatureExtractor(feature_size=mels)
