"""Log-mel inputs, as (frames, mels) at 100 frames a second, and SpecAugment."""

import random
from functools import cache

import torch
from torch import Tensor

from .clips import RATE, Samples

HOP = 160
FFT = 400


@cache
def mel_filters(mels: int) -> Tensor:
    """(frequencies, mels)."""
    from transformers.audio_utils import mel_filter_bank

    filters = mel_filter_bank(FFT // 2 + 1, mels, 0, RATE // 2, RATE, norm="slaney", mel_scale="slaney")
    return torch.from_numpy(filters).float()


class LogMel:
    """The 60 dB below a clip's peak, scaled to [-1, 2], so that its loudness does not matter."""

    #: Silence on each side, which gives a closely cut word enough frames for its letters.
    MARGIN = RATE // 10

    def __init__(self, mels: int) -> None:
        self._filters = mel_filters(mels)
        self._window = torch.hann_window(FFT)

    def __call__(self, samples: Samples) -> Tensor:
        wave = torch.nn.functional.pad(torch.from_numpy(samples), (self.MARGIN, self.MARGIN))
        spectrum = torch.stft(wave, FFT, HOP, window=self._window, return_complex=True).T
        with torch.autocast("cpu", enabled=False):
            bels = ((spectrum.real.square() + spectrum.imag.square()) @ self._filters).clamp(min=1e-12).log10()
        return (bels - bels.max()).clamp(min=-6) / 2 + 2


def spec_augment(features: Tensor, seconds: float, seed: str) -> Tensor:
    """Blank two bands of up to 15% of the mels, and stretches of up to 0.1 s: one a second, and one more."""
    rng = random.Random(seed)
    masked = features.clone()
    frames = min(int(seconds * 100), len(features))
    mels = features.shape[1]
    bands = [(1, mels, int(mels * 0.15))] * 2
    stretches = [(0, frames, min(frames // 10, 10))] * int(seconds + 1)
    for axis, size, widest in bands + stretches:
        width = rng.randint(0, widest)
        masked.narrow(axis, rng.randint(0, size - width), width).zero_()
    return masked
