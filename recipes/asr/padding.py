"""Encoding clips together where their padding changes nothing, and else one by one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ...core.freezing.modes import modes_restored
from ..common.models.devices import own_randomness, send
from .audio import RATE, Samples

#: Values as (batch, time, ...), and their lengths.
Padded = tuple[Tensor, list[int]]
#: Whether a strided convolution sees padding depends on a clip's length. In steps of 30 ms these leave every
#: remainder of eight 10 ms frames, and the last clip gives the others much padding.
_PROBE_SAMPLES = [*range(RATE // 2, RATE // 2 + 8 * 480, 480), RATE * 3 // 2]
#: A frame may differ by this share of its norm in fp32, and in 16 bits by so many roundings.
_TOLERANCE = 1e-3
_ROUNDINGS = 4


@dataclass
class MaskedEncoder:
    """In many encoders a convolution or a norm sees the padding despite the mask, and no config says in which.

    So on a GPU, where a batch takes far fewer launches, both ways are tried once on the ``probe``.
    On a CPU padding is only more work.
    """

    module: nn.Module
    #: Encodes a padded batch under its mask.
    together: Callable[[Tensor, list[int]], Padded]
    #: Encodes one clip, of (1, time, ...), to (frames, width).
    alone: Callable[[Tensor], Tensor]
    probe: Callable[[], Padded]

    def __call__(self, values: Tensor, lengths: list[int]) -> Padded:
        if len(lengths) > 1 and not values.is_cpu and self._ignores_padding:
            return self.together(values, lengths)
        return self._one_by_one(values, lengths)

    def _one_by_one(self, values: Tensor, lengths: list[int]) -> Padded:
        return padded([self.alone(clip[None, :length]) for clip, length in zip(values, lengths, strict=True)])

    @cached_property
    def _ignores_padding(self) -> bool:
        device = next(self.module.parameters()).device
        with torch.no_grad(), modes_restored(self.module), own_randomness(device):
            self.module.eval()
            probe = self.probe()
            expected, frames = self._one_by_one(*probe)
            try:
                found, lengths = self.together(*probe)
            except (AttributeError, TypeError):  # it takes no mask, or does not tell its output's lengths
                return False
            finally:
                torch.clear_autocast_cache()  # training would get no gradient through the copies made here
        if lengths != frames or found.shape != expected.shape:
            return False
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else found.dtype
        tolerance = max(_TOLERANCE, _ROUNDINGS * torch.finfo(dtype).eps)
        is_close = (found - expected).float().norm(dim=-1) <= tolerance * expected.float().norm(dim=-1)
        return all(all(row[:length]) for row, length in zip(is_close.tolist(), lengths, strict=True))


def noise(features: Callable[[Samples, None], Tensor], device: torch.device) -> Padded:
    """A probe: the features of clips of noise."""
    rng = np.random.default_rng(0)
    clips = [rng.uniform(-0.5, 0.5, samples).astype(np.float32) for samples in _PROBE_SAMPLES]
    values, lengths = padded([features(clip, None) for clip in clips])
    return send(values, device), lengths


def padded(clips: list[Tensor]) -> Padded:
    return pad_sequence(clips, batch_first=True), list(map(len, clips))
