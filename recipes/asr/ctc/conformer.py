"""A Conformer encoder with a CTC head.

It normalises by layer and masks padding, so a clip gives the same result in any batch. Order comes
from the convolutions; there is no position encoding, and so no length that it is tied to.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from ...common.models.prefix import Stage, augmented_by, real_places
from ..audio import Samples
from ..audio.features import HOP, LogMel, spec_augment
from ..schema import AsrModelConfig

_CHANNELS = 32


def _halved(length: int) -> int:
    return (length + 1) // 2


def subsampled(frames: int) -> int:
    return _halved(_halved(frames))


class Frontend(nn.Module):
    """Two strided convolutions: one state for every 40 ms."""

    def __init__(self, mels: int, dim: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, _CHANNELS, 3, stride=2, padding=1)
        self.conv2 = nn.Conv2d(_CHANNELS, _CHANNELS, 3, stride=2, padding=1)
        self.project = nn.Linear(_CHANNELS * subsampled(mels), dim)
        self.norm = nn.LayerNorm(dim)

    def forward(self, features: Tensor, frames: Sequence[int]) -> Tensor:
        real = real_places([_halved(length) for length in frames], features.device)
        states = self.conv1(features[:, None]).relu() * real[:, None, :, None]
        output: Tensor = self.norm(self.project(self.conv2(states).relu().transpose(1, 2).flatten(2)))
        return output


class FeedForward(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.fc1 = nn.Linear(dim, 4 * dim)
        self.fc2 = nn.Linear(4 * dim, dim)

    def forward(self, states: Tensor) -> Tensor:
        output: Tensor = self.fc2(functional.silu(self.fc1(self.norm(states))))
        return output


class Attention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.out = nn.Linear(dim, dim)
        self.heads = heads

    def forward(self, states: Tensor, real: Tensor) -> Tensor:
        queries, keys, values = self.qkv(self.norm(states)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, real[:, None, None])
        output: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return output


class Convolution(nn.Module):
    def __init__(self, dim: int, kernel: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.gate = nn.Linear(dim, 2 * dim)
        self.depthwise = nn.Conv1d(dim, dim, kernel, padding=kernel // 2, groups=dim)
        self.inner_norm = nn.LayerNorm(dim)
        self.out = nn.Linear(dim, dim)

    def forward(self, states: Tensor, real: Tensor) -> Tensor:
        gated = functional.glu(self.gate(self.norm(states))) * real[..., None]
        output: Tensor = self.out(functional.silu(self.inner_norm(self.depthwise(gated.mT).mT)))
        return output


class Block(nn.Module):
    def __init__(self, dim: int, heads: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.ff1 = FeedForward(dim)
        self.attention = Attention(dim, heads)
        self.conv = Convolution(dim, kernel)
        self.ff2 = FeedForward(dim)
        self.norm = nn.LayerNorm(dim)
        self.drop = nn.Dropout(dropout)

    def forward(self, states: Tensor, real: Tensor) -> Tensor:
        states = states + self.drop(self.ff1(states)) / 2
        states = states + self.drop(self.attention(states, real))
        states = states + self.drop(self.conv(states, real))
        output: Tensor = self.norm(states + self.drop(self.ff2(states)) / 2)
        return output


class Encoder(nn.Module):
    def __init__(self, sizes: AsrModelConfig) -> None:
        super().__init__()
        assert sizes.mels and sizes.dim and sizes.layers and sizes.heads and sizes.kernel
        self.frontend = Frontend(sizes.mels, sizes.dim)
        blocks = (Block(sizes.dim, sizes.heads, sizes.kernel, sizes.dropout or 0.0) for _ in range(sizes.layers))
        self.layers = nn.ModuleList(blocks)

    def forward(self, values: Tensor, lengths: Sequence[int], passed: int = 0, cut: int | None = None) -> Tensor:
        """From features, or from the states after ``passed`` stages, up to ``cut``. The frontend is the first stage."""
        states: Tensor = values if passed else self.frontend(values, lengths)
        real = real_places(lengths if passed else list(map(subsampled, lengths)), states.device)
        for layer in list(self.layers)[max(passed - 1, 0) : cut and cut - 1]:
            states = layer(states, real)
        return states

    def stages(self, augmented: str | None) -> list[Stage]:
        front = Stage("encoder.frontend", [self.frontend], augmented_by(augmented))
        return [front, *(Stage(f"encoder.layers.{number}", [layer]) for number, layer in enumerate(self.layers))]


class Conformer:
    """The CTC task's view of the model."""

    key = ""
    optional: Sequence[str] = ()
    irregular: str | None = None

    def __init__(self, sizes: AsrModelConfig, classes: int) -> None:
        assert sizes.mels and sizes.dim
        self.encoder = Encoder(sizes)
        self.model = nn.ModuleDict({"encoder": self.encoder, "head": nn.Linear(sizes.dim, classes)})
        self.layers = self.encoder.layers
        self.settings = sizes.heads
        self._log_mel = LogMel(sizes.mels)

    def features(self, samples: Samples, augment_seed: str | None) -> Tensor:
        features = self._log_mel(samples)
        return features if augment_seed is None else spec_augment(features, len(features) / 100, augment_seed)

    def frames_for(self, samples: int) -> int:
        return subsampled(1 + (samples + 2 * LogMel.MARGIN) // HOP)

    def stages(self, augmented: str | None) -> list[Stage]:
        return self.encoder.stages(augmented)

    def encode(self, values: Tensor, lengths: list[int], cut: int | None, passed: int = 0) -> tuple[Tensor, list[int]]:
        return self.encoder(values, lengths, passed, cut), lengths if passed else list(map(subsampled, lengths))

    def head(self, states: Tensor) -> Tensor:
        logits: Tensor = self.model["head"](states)
        return logits

    def files(self) -> dict[str, bytes]:
        return {}
