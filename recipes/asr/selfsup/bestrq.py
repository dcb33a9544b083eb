"""BEST-RQ (Chiu et al., 2022): the encoder predicts the codes of masked frames, and the codes are never learned."""

import random

import torch
from torch import Tensor, nn
from torch.nn import functional

#: Frames of features to one state of the encoder.
STACK = 4
_CODE_WIDTH = 16
_NOISE = 0.1


class Quantizer(nn.Module):
    """A random projection, and the nearest of some random directions."""

    projection: Tensor
    codebook: Tensor

    def __init__(self, mels: int, size: int) -> None:
        super().__init__()
        self.register_buffer("projection", nn.init.xavier_uniform_(torch.empty(STACK * mels, _CODE_WIDTH)))
        self.register_buffer("codebook", functional.normalize(torch.randn(size, _CODE_WIDTH), dim=1))

    def forward(self, features: Tensor) -> Tensor:
        """One clip's (frames, mels) -> a code for each state. Without the standardising, few codes would be used."""
        standard = (features - features.mean(0)) / (features.std(0, correction=0) + 1e-3)
        stacked = functional.pad(standard, (0, 0, 0, -len(features) % STACK)).reshape(-1, len(self.projection))
        with torch.autocast(features.device.type, enabled=False):
            return (stacked @ self.projection @ self.codebook.T).argmax(1)


def draw_mask(states: int, margin: int, span: int, share: float, rng: random.Random) -> Tensor:
    """Spans over about ``share`` of a clip, inside its margins. A short clip gets a shorter span, and never none."""
    room = max(states - 2 * margin, 1)
    span = max(min(span, round(room * share)), 1)
    count = max(round(room * share / span), 1)
    gaps = sorted(rng.randint(0, max(room - count * span, 0)) for _ in range(count))
    mask = torch.zeros(states, dtype=torch.bool)
    for number, gap in enumerate(gaps):
        start = (states - room) // 2 + gap + number * span
        mask[start : start + span] = True
    return mask


def masked(features: Tensor, mask: Tensor, rng: random.Random) -> Tensor:
    noise = _NOISE * torch.randn(features.shape, generator=torch.Generator().manual_seed(rng.getrandbits(63)))
    return torch.where(mask.repeat_interleave(STACK)[: len(features), None], noise, features)
