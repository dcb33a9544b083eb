"""Whisper's log-mel input, for a whole window or one trimmed to the clip."""

import random

import torch
from torch import Tensor

from .audio import RATE, Samples

# One encoder position covers this many samples.
_STRIDE = 320
# Whisper ends a transcript when it hears silence, so a trimmed window keeps some.
_TAIL = RATE // 2


class LogMel:
    def __init__(self, mels: int, max_seconds: float) -> None:
        from transformers import WhisperFeatureExtractor

        self._extract, self._window = WhisperFeatureExtractor(feature_size=mels), round(max_seconds * RATE)

    def __call__(self, samples: Samples, trim: bool) -> Tensor:
        """(mels, frames)"""
        length = min(-(-(len(samples) + _TAIL) // _STRIDE) * _STRIDE, self._window) if trim else self._window
        with torch.autocast("cpu", enabled=False):
            extracted = self._extract(samples, sampling_rate=RATE, max_length=length, return_tensors="pt")
        features: Tensor = extracted["input_features"][0]
        return features


def spec_augment(features: Tensor, seconds: float, seed: str) -> Tensor:
    """Blank two bands of up to 15% of the mels, and two stretches of up to 5% of the speech."""
    rng, masked = random.Random(seed), features.clone()
    for axis, size, share in [(0, len(features), 0.15), (1, min(int(seconds * 100), features.shape[1]), 0.05)] * 2:
        width = rng.randint(0, int(size * share))
        masked.narrow(axis, rng.randint(0, size - width), width).zero_()
    return masked
