"""Whisper for audio of any length, with the layers and the names of transformers' model.

transformers insists on 30 s of input. Here padding is masked, so a clip gives the same result in
any batch, and at 30 s the result is transformers' own.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....core.errors import InputError
from .attention import Adopted, CausalAttention, CrossAttention, EncoderAttention, Memory


@dataclass(frozen=True)
class Heard:
    """A batch of clips, as features of (batch, time, mels) or as the encoder's states."""

    values: Tensor
    #: (batch, time), true where a value is not padding. None where nothing is.
    real: Tensor | None
    is_encoded: bool


def stock_model(config: Mapping[str, Any], dropout: float | None = None) -> Any:
    """transformers' model, with random weights, in fp32."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    try:
        settings = WhisperConfig.from_dict({**config, **({} if dropout is None else {"dropout": dropout})})
        return WhisperForConditionalGeneration(settings)
    except Exception as error:  # transformers' checks of a config have no common base
        raise InputError(f"model.name: its config.json does not describe a Whisper: {error}") from None


class Whisper(Adopted):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self.config = stock.config
        self.parts = {
            "encoder": "model.encoder",
            "decoder": "model.decoder",
            "embeddings": "model.decoder.embed_tokens",
        }
        self.model = Body(stock.model)

    def forward(self, heard: Heard, tokens: Tensor, places: Tensor, memory: Memory | None = None) -> Tensor:
        """Logits, the largest product of a step, are computed only at ``places``, which index the flattened tokens."""
        logits: Tensor = self.proj_out(self.model(heard, tokens, places, memory))
        return logits

    def encode(self, heard: Heard) -> Heard:
        return heard if heard.is_encoded else self.model.encoder(heard)


class Body(Adopted):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self.encoder = Encoder(stock.encoder)
        self.decoder = Decoder(stock.decoder)

    def forward(self, heard: Heard, tokens: Tensor, places: Tensor, memory: Memory | None) -> Tensor:
        states: Tensor = self.decoder(heard if heard.is_encoded else self.encoder(heard), tokens, places, memory)
        return states


class Stack(Adopted):
    def __init__(self, stock: Any, layer: type["Layer"]) -> None:
        super().__init__(stock)
        self.layers = nn.ModuleList(map(layer, stock.layers))
        self.dropout: float = stock.dropout
        self.layerdrop: float = stock.layerdrop

    def through_layers(self, states: Tensor, *context: object) -> Tensor:
        states = functional.dropout(states, self.dropout, self.training)
        for layer in self.layers:
            is_dropped = self.training and self.layerdrop and torch.rand(()) < self.layerdrop
            if not is_dropped:
                states = layer(states, *context)
        return states


class Encoder(Stack):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock, EncoderLayer)
        self.embed_positions.requires_grad_(False)

    def forward(self, heard: Heard) -> Heard:
        """The features are zero where they are not real, and each clip's length is even."""
        states = functional.gelu(self.conv1(heard.values.mT))
        real = None
        if heard.real is not None:
            states = states * heard.real[:, None]
            real = heard.real[:, ::2]
        states = functional.gelu(self.conv2(states)).transpose(1, 2).contiguous()
        positions = self.embed_positions(torch.arange(states.shape[1], device=states.device))
        return Heard(self.layer_norm(self.through_layers(states + positions, real)), real, is_encoded=True)


class Decoder(Stack):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock, DecoderLayer)

    def forward(self, heard: Heard, tokens: Tensor, places: Tensor, memory: Memory | None) -> Tensor:
        written = memory[self.layers[0].get_submodule("self_attn")][0].shape[2] if memory else 0
        states = self.embed_tokens(tokens) + self.embed_positions(tokens, written)
        states = self.through_layers(states, heard.values, heard.real, memory)
        normed: Tensor = self.layer_norm(states.flatten(0, 1).index_select(0, places))
        return normed


class Layer(Adopted):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self.dropout: float = stock.dropout
        self.activation_dropout: float = stock.activation_dropout

    def add(self, states: Tensor, change: Tensor) -> Tensor:
        return states + functional.dropout(change, self.dropout, self.training)

    def feed_forward(self, states: Tensor) -> Tensor:
        inner = self.activation_fn(self.fc1(self.final_layer_norm(states)))
        return self.add(states, self.fc2(functional.dropout(inner, self.activation_dropout, self.training)))


class EncoderLayer(Layer):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self.self_attn = EncoderAttention(stock.self_attn)

    def forward(self, states: Tensor, real: Tensor | None) -> Tensor:
        return self.feed_forward(self.add(states, self.self_attn(self.self_attn_layer_norm(states), real)))


class DecoderLayer(Layer):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self.self_attn = CausalAttention(stock.self_attn)
        self.encoder_attn = CrossAttention(stock.encoder_attn)

    def forward(self, states: Tensor, heard: Tensor, real: Tensor | None, memory: Memory | None) -> Tensor:
        states = self.add(states, self.self_attn(self.self_attn_layer_norm(states), memory))
        states = self.add(states, self.encoder_attn(self.encoder_attn_layer_norm(states), heard, real, memory))
        return self.feed_forward(states)
