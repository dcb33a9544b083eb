"""How much of Whisper's 30 s window the encoder is given."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..audio import RATE, Samples
from ..audio.features import FFT, HOP, mel_filters, spec_augment
from .merging import Merging

#: The samples for each of the encoder's positions.
_STRIDE = 2 * HOP


@dataclass(frozen=True)
class Window:
    #: None for the full window.
    merging: Merging | None
    seconds: float
    mels: int
    #: False where no step would use the encoder's outputs again.
    is_stored: bool = True

    @property
    def kind(self) -> str:
        return "merged" if self.merging else "full"

    @property
    def key(self) -> str | None:
        return repr(self.merging or "full") if self.is_stored else None

    def features(self, samples: Samples, augment_seed: str | None) -> Tensor:
        wave = torch.from_numpy(samples)
        features = log_mel(functional.pad(wave, (0, self._length(len(wave)) - len(wave))), self.mels)
        return features if augment_seed is None else spec_augment(features, len(samples) / RATE, augment_seed)

    def positions(self, seconds: float) -> int:
        """The length of the encoder's output for a clip."""
        frames = self._length(round(seconds * RATE)) // _STRIDE
        return self.merging.length(frames) if self.merging else frames

    def _length(self, samples: int) -> int:
        """The samples that the features are made from: the clip, and silence after it."""
        if self.merging is None:
            return round(self.seconds * RATE / _STRIDE) * _STRIDE
        return self.merging.feature_frames(math.ceil(samples / _STRIDE)) * _STRIDE


def log_mel(wave: Tensor, mels: int) -> Tensor:
    """(frames, mels), as transformers' WhisperFeatureExtractor gives them, whose wrapping takes longer than this."""
    with torch.autocast("cpu", enabled=False):
        spectrum = torch.stft(wave[None], FFT, HOP, window=torch.hann_window(FFT), return_complex=True)
        power = (spectrum[..., :-1].abs() ** 2).contiguous()
        bels = (mel_filters(mels).T @ power).clamp(min=1e-10).log10()
    return ((torch.maximum(bels, bels.max() - 8.0) + 4.0) / 4.0)[0].T
