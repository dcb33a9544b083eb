"""Whisper's torch modules, for audio of any length, with the layers and the names of transformers' model.

transformers insists on 30 s of input. Here padding is masked, so a clip gives the same result in
any batch, and at 30 s the result is transformers' own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...common.models.devices import real_places, send
from ...common.models.prefix import Stage, augmented_by
from .attention import CausalAttention, CrossAttention, EncoderAttention, KVCache, Wrapper
from .merging import Merging


@dataclass(frozen=True)
class EncoderInput:
    """A batch of clips, as features of (batch, time, mels) or as the encoder's states."""

    values: Tensor
    lengths: Sequence[int]
    is_encoded: bool = False
    #: None at the full window.
    merging: Merging | None = None
    #: For states from inside the encoder, the stages that they have passed: the convolutions, and then each layer.
    stages_done: int = 0

    @cached_property
    def mask(self) -> Tensor | None:
        """For attention over the encoder's states."""
        if self.merging and min(self.lengths) < self.merging.frames:
            return send(self.merging.bias(list(self.lengths)), self.values.device)
        return real_places(self.lengths, self.values.device) if min(self.lengths) < max(self.lengths) else None


class Whisper(Wrapper):
    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.config = original.config
        self.parts = {
            "encoder": "model.encoder",
            "decoder": "model.decoder",
            "embeddings": "model.decoder.embed_tokens",
        }
        self.model = Body(original.model)

    def forward(
        self, encoder_input: EncoderInput, tokens: Tensor, indices: Tensor, cache: KVCache | None = None
    ) -> Tensor:
        """Logits, the largest product of a step, are computed only at ``indices`` of the flattened tokens."""
        logits: Tensor = self.proj_out(self.model(encoder_input, tokens, indices, cache))
        return logits

    def encode(self, encoder_input: EncoderInput) -> EncoderInput:
        """For decoding. A CPU takes clips at the full window one by one, which is as fast and needs far less memory."""
        if encoder_input.is_encoded:
            return encoder_input
        values, lengths = encoder_input.values, encoder_input.lengths
        if encoder_input.merging or values.device.type != "cpu" or min(lengths) < max(lengths):
            encoded: EncoderInput = self.model.encoder(encoder_input)
            return encoded
        singles = (replace(encoder_input, values=one, lengths=lengths[:1]) for one in torch.split(values, 1))
        clips: list[EncoderInput] = list(map(self.model.encoder, singles))
        states = torch.cat([clip.values for clip in clips])
        return replace(clips[0], values=states, lengths=[states.shape[1]] * len(states))


class Body(Wrapper):
    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.encoder = Encoder(original.encoder)
        self.decoder = Decoder(original.decoder)

    def forward(self, encoder_input: EncoderInput, tokens: Tensor, indices: Tensor, cache: KVCache | None) -> Tensor:
        states: Tensor = self.decoder(
            encoder_input if encoder_input.is_encoded else self.encoder(encoder_input), tokens, indices, cache
        )
        return states


class Stack(Wrapper):
    def __init__(self, original: Any, layer: type["Layer"]) -> None:
        super().__init__(original)
        self.layers = nn.ModuleList(map(layer, original.layers))
        self.dropout: float = original.dropout
        self.layerdrop: float = original.layerdrop

    def through_layers(self, states: Tensor, *context: object, first: int = 0, end: int | None = None) -> Tensor:
        if not first:
            states = functional.dropout(states, self.dropout, self.training)
        for layer in list(self.layers)[first:end]:
            is_dropped = self.training and self.layerdrop and torch.rand(()) < self.layerdrop
            if not is_dropped:
                states = layer(states, *context)
        return states


class Encoder(Stack):
    def __init__(self, original: Any) -> None:
        super().__init__(original, EncoderLayer)
        self.embed_positions.requires_grad_(False)

    def forward(self, encoder_input: EncoderInput, cut: int | None = None) -> EncoderInput:
        """From wherever the input has got to, up to the end or up to that many stages."""
        placed = encoder_input if encoder_input.stages_done else self._embedded(encoder_input)
        if cut == 1:
            return placed
        states = self.through_layers(placed.values, placed.mask, first=placed.stages_done - 1, end=cut and cut - 1)
        if cut:
            return replace(placed, values=states, stages_done=cut)
        return replace(placed, values=self.layer_norm(states), is_encoded=True)

    def stages(self, augmented: str | None) -> list[Stage]:
        def between_layers() -> str | None:
            return "the encoder's own dropout is on" if self.training and (self.dropout or self.layerdrop) else None

        convolutions = [self.conv1, self.conv2, self.embed_positions]
        front = Stage("the encoder's front", convolutions, augmented_by(augmented), is_cheap=True)
        layers = [Stage(f"encoder.layers.{n}", [layer], between_layers) for n, layer in enumerate(self.layers)]
        return [front, *layers, Stage("the encoder", [self])]

    def _embedded(self, encoder_input: EncoderInput) -> EncoderInput:
        """The features are zero past each clip's end, and its length is even."""
        states = functional.gelu(self.conv1(encoder_input.values.mT))
        if min(encoder_input.lengths) < max(encoder_input.lengths):
            states = states * real_places(encoder_input.lengths, states.device)[:, None]
        states = functional.gelu(self.conv2(states)).transpose(1, 2).contiguous()
        merging = encoder_input.merging
        frames = merging.frames if merging else states.shape[1]
        positions = self.embed_positions(torch.arange(frames, device=states.device))
        lengths = [length // 2 for length in encoder_input.lengths]
        if merging:
            clips = [merging.merge(row[:length], positions) for row, length in zip(states, lengths, strict=True)]
            return EncoderInput(
                pad_sequence(clips, batch_first=True), list(map(len, clips)), merging=merging, stages_done=1
            )
        return EncoderInput(states + positions, lengths, stages_done=1)


class Decoder(Stack):
    def __init__(self, original: Any) -> None:
        super().__init__(original, DecoderLayer)

    def forward(self, encoder_input: EncoderInput, tokens: Tensor, indices: Tensor, cache: KVCache | None) -> Tensor:
        written = cache[self.layers[0].get_submodule("self_attn")][0].shape[2] if cache else 0
        states = self.embed_tokens(tokens) + self.embed_positions(tokens, written)
        states = self.through_layers(states, encoder_input.values, encoder_input.mask, cache)
        normed: Tensor = self.layer_norm(states.flatten(0, 1).index_select(0, indices))
        return normed


class Layer(Wrapper):
    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.dropout: float = original.dropout
        self.activation_dropout: float = original.activation_dropout

    def add(self, states: Tensor, change: Tensor) -> Tensor:
        return states + functional.dropout(change, self.dropout, self.training)

    def feed_forward(self, states: Tensor) -> Tensor:
        inner = self.activation_fn(self.fc1(self.final_layer_norm(states)))
        return self.add(states, self.fc2(functional.dropout(inner, self.activation_dropout, self.training)))


class EncoderLayer(Layer):
    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.self_attn = EncoderAttention(original.self_attn)

    def forward(self, states: Tensor, mask: Tensor | None) -> Tensor:
        return self.feed_forward(self.add(states, self.self_attn(self.self_attn_layer_norm(states), mask)))


class DecoderLayer(Layer):
    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.self_attn = CausalAttention(original.self_attn)
        self.encoder_attn = CrossAttention(original.encoder_attn)

    def forward(self, states: Tensor, encoder_input: Tensor, mask: Tensor | None, cache: KVCache | None) -> Tensor:
        states = self.add(states, self.self_attn(self.self_attn_layer_norm(states), cache))
        states = self.add(states, self.encoder_attn(self.encoder_attn_layer_norm(states), encoder_input, mask, cache))
        return self.feed_forward(states)
