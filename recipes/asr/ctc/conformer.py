"""A Conformer encoder with a CTC head.

It normalises by layer and masks padding, so a clip gives the same result in any batch. Order comes
from the convolutions; there is no position encoding, and so no length that it is tied to.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from ....core.errors import InputError
from ...common.data.corpus import Corpus
from ...common.models.base import Batch
from ...common.models.devices import real_places
from ...common.models.prefix import Stage, augmented_by
from ...common.models.source import Source
from ...common.text.vocabulary import earlier_tokenizer
from ..audio import Samples
from ..audio.features import HOP, LogMel, spec_augment
from ..formats.manifest import Example
from ..schema import AsrConfig, AsrModelConfig
from .labels import Labels
from .model import CtcModel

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
        attention_mask = real_places([_halved(length) for length in frames], features.device)
        states = self.conv1(features[:, None]).relu() * attention_mask[:, None, :, None]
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

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        queries, keys, values = self.qkv(self.norm(states)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, attention_mask[:, None, None])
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

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        gated = functional.glu(self.gate(self.norm(states))) * attention_mask[..., None]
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

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        states = states + self.drop(self.ff1(states)) / 2
        states = states + self.drop(self.attention(states, attention_mask))
        states = states + self.drop(self.conv(states, attention_mask))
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
        attention_mask = real_places(lengths if passed else list(map(subsampled, lengths)), states.device)
        for layer in list(self.layers)[max(passed - 1, 0) : cut and cut - 1]:
            states = layer(states, attention_mask)
        return states


class ConformerModel(CtcModel):
    def __init__(self, config: AsrConfig, source: Source, corpus: Corpus[Example]) -> None:
        run = source.run
        if run and run.config.get("selfsup", {}).get("enabled"):  # pretrained without text: no head, and no tokenizer
            if run.continued:
                raise InputError("A resume cannot change selfsup.enabled. Start from this encoder with init=.")
            self.new_layers = ["head"]
        old = None if self.new_layers else earlier_tokenizer(config, run, "head")
        super().__init__(config, source, corpus, old and Labels(old))
        sizes = config.model
        assert sizes.mels and sizes.dim
        encoder = Encoder(sizes)
        self.module = nn.ModuleDict({"encoder": encoder, "head": nn.Linear(sizes.dim, self.labels.size)})
        self.layers = list(encoder.layers)
        self._log_mel = LogMel(sizes.mels)
        front = Stage("encoder.frontend", [encoder.frontend], augmented_by(self.augmented))
        blocks = [Stage(f"encoder.layers.{number}", [layer]) for number, layer in enumerate(self.layers)]
        self.connect(encoder, [front, *blocks], sizes.heads)

    def features(self, samples: Samples, augment_seed: str | None) -> Tensor:
        features = self._log_mel(samples)
        return features if augment_seed is None else spec_augment(features, len(features) / 100, augment_seed)

    def has_frames(self, samples: int, frames: int) -> bool:
        return frames <= subsampled(1 + (samples + 2 * LogMel.MARGIN) // HOP)

    def logits(self, batch: Batch[Example], decoding: bool = False) -> tuple[Tensor, list[int]]:
        front = self.prefix.front(batch.inputs, self._encode)
        states, lengths = self._encode(front.values, front.lengths, None, front.cut)
        return self.module.head(states), lengths

    def _encode(self, values: Tensor, lengths: list[int], cut: int | None, passed: int = 0) -> tuple[Tensor, list[int]]:
        return self.module.encoder(values, lengths, passed, cut), lengths if passed else list(map(subsampled, lengths))
