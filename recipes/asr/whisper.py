"""A forward pass over the modules of transformers' Whisper that takes audio of any length.

transformers insists on 30 s of input. Here padding is masked, so a clip gives the same result in
any batch, and at 30 s the result is transformers' own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import InputError

IGNORED = -100
_PARTS = {"encoder": "model.encoder", "decoder": "model.decoder", "embeddings": "model.decoder.embed_tokens"}
_KeysValues = tuple[Tensor, Tensor]
#: A WhisperForConditionalGeneration. Its submodules are reached by name, which no annotation describes.
Whisper = Any


def build_model(config: Mapping[str, Any], dropout: float | None) -> Whisper:
    """With random weights, in fp32."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    try:
        settings = WhisperConfig.from_dict({**config, **({} if dropout is None else {"dropout": dropout})})
        model: Whisper = WhisperForConditionalGeneration(settings)
    except Exception as error:  # transformers' checks of a config have no common base
        raise InputError(f"model.name: its config.json does not describe a Whisper: {error}") from None
    model.model.encoder.embed_positions.requires_grad_(False)
    model.parts = _PARTS
    return model


@dataclass(frozen=True)
class Encoded:
    states: Tensor
    #: True at real frames, shaped for attention. None where nothing is padded.
    mask: Tensor | None


def encode(model: Whisper, features: Tensor, frames: Sequence[int]) -> Encoded:
    """``features`` is (batch, time, mels), zero past each clip's ``frames``, which are even."""
    encoder, features, mask = model.model.encoder, features.mT, None
    states = functional.gelu(encoder.conv1(features))
    if min(frames) < features.shape[-1]:
        real = torch.arange(features.shape[-1], device=features.device) < features.new_tensor(frames)[:, None]
        states, mask = states * real[:, None], real[:, None, None, ::2]
    states = functional.gelu(encoder.conv2(states)).transpose(1, 2)
    states = _drop(encoder, states + encoder.embed_positions.weight[: states.shape[1]])
    for layer in encoder.layers:
        if not _is_dropped(encoder):
            normed = layer.self_attn_layer_norm(states)
            states = states + _drop(layer, _attend(layer.self_attn, normed, _project(layer.self_attn, normed), mask))
            states = _feed_forward(layer, states)
    return Encoded(encoder.layer_norm(states), mask)


def summed_loss(model: Whisper, audio: Encoded, inputs: Tensor, labels: Tensor) -> Tensor:
    """Logits, the largest product of a step, are computed only where there is a label."""
    states, scored = _Decoder(model, audio).advance(inputs), labels != IGNORED
    return functional.cross_entropy(model.proj_out(states[scored]).float(), labels[scored], reduction="sum")


def next_logits(model: Whisper, audio: Encoded, prompt: Sequence[int]) -> Tensor:
    tokens = torch.tensor([prompt] * len(audio.states), device=audio.states.device)
    logits: Tensor = model.proj_out(_Decoder(model, audio).advance(tokens)[:, -1])
    return logits.float()


def greedy_search(
    model: Whisper,
    audio: Encoded,
    prompt: Sequence[int],
    end: int,
    max_length: int,
    never: list[int],
    not_first: list[int],
) -> list[list[int]]:
    """Each clip's tokens after the prompt. A finished clip leaves the batch, so one that loops costs little."""
    decoder, active = _Decoder(model, audio), list(range(len(audio.states)))
    outputs: list[list[int]] = [[] for _ in active]
    tokens = torch.tensor([prompt] * len(active), device=audio.states.device)
    for length in range(len(prompt), max_length):
        logits = model.proj_out(decoder.advance(tokens)[:, -1])
        logits[:, never + not_first if length == len(prompt) else never] = -torch.inf
        tokens = logits.argmax(-1, keepdim=True)
        chosen = tokens[:, 0].tolist()
        going = [row for row, token in enumerate(chosen) if token != end]
        for row in going:
            outputs[active[row]].append(chosen[row])
        if not going:
            break
        if len(going) < len(active):
            active, tokens = [active[row] for row in going], tokens[going]
            decoder.keep(going)
    return outputs


class _Decoder:
    """The decoder with its key-value cache. It takes any number of tokens first, then one at a time."""

    def __init__(self, model: Whisper, audio: Encoded) -> None:
        self._decoder, self._mask, self._length = model.model.decoder, audio.mask, 0
        self._heard = [_project(layer.encoder_attn, audio.states) for layer in self._decoder.layers]
        self._written: dict[int, _KeysValues] = {}

    def advance(self, tokens: Tensor) -> Tensor:
        decoder, start = self._decoder, self._length
        self._length += tokens.shape[1]
        states = _drop(decoder, decoder.embed_tokens(tokens) + decoder.embed_positions.weight[start : self._length])
        for place, layer in enumerate(decoder.layers):
            if _is_dropped(decoder):
                continue
            normed = layer.self_attn_layer_norm(states)
            keys, values = _project(layer.self_attn, normed)
            if start:
                keys, values = (torch.cat(pair, 2) for pair in zip(self._written[place], (keys, values), strict=True))
            self._written[place] = keys, values
            states = states + _drop(layer, _attend(layer.self_attn, normed, (keys, values), None, causal=not start))
            normed = layer.encoder_attn_layer_norm(states)
            states = states + _drop(layer, _attend(layer.encoder_attn, normed, self._heard[place], self._mask))
            states = _feed_forward(layer, states)
        normed = decoder.layer_norm(states)
        return normed  # type: ignore[no-any-return]

    def keep(self, rows: list[int]) -> None:
        self._mask = None if self._mask is None else self._mask[rows]
        self._heard = [(keys[rows], values[rows]) for keys, values in self._heard]
        self._written = {place: (keys[rows], values[rows]) for place, (keys, values) in self._written.items()}


def _heads(attention: Any, states: Tensor) -> Tensor:
    return states.view(*states.shape[:2], attention.num_heads, -1).transpose(1, 2)


def _project(attention: Any, states: Tensor) -> _KeysValues:
    return _heads(attention, attention.k_proj(states)), _heads(attention, attention.v_proj(states))


def _attend(attention: Any, states: Tensor, memory: _KeysValues, mask: Tensor | None, causal: bool = False) -> Tensor:
    queries, dropout = _heads(attention, attention.q_proj(states)), attention.dropout if attention.training else 0.0
    mixed = functional.scaled_dot_product_attention(queries, *memory, mask, dropout, is_causal=causal)
    output: Tensor = attention.out_proj(mixed.transpose(1, 2).flatten(2))
    return output


def _feed_forward(layer: Any, states: Tensor) -> Tensor:
    inner = layer.activation_fn(layer.fc1(layer.final_layer_norm(states)))
    return states + _drop(layer, layer.fc2(functional.dropout(inner, layer.activation_dropout, layer.training)))


def _drop(module: Any, states: Tensor) -> Tensor:
    return functional.dropout(states, module.dropout, module.training)


def _is_dropped(stack: Any) -> bool:
    return bool(stack.training and stack.layerdrop and torch.rand(()) < stack.layerdrop)
