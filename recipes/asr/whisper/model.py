"""A forward pass over the modules of transformers' Whisper that takes audio of any length.

transformers insists on 30 s of input. Here padding is masked, so a clip gives the same result in
any batch, and at 30 s the result is transformers' own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ....core.errors import InputError

#: The attribute of each layer that holds our pass through it, where checkpointing and compiling can wrap it.
LAYER = "run"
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
    for stack, function in ((model.model.encoder, _encoder_layer), (model.model.decoder, _decoder_layer)):
        for layer in stack.layers:
            setattr(layer, LAYER, partial(function, layer))
    return model


@dataclass(frozen=True)
class Encoded:
    states: Tensor
    #: (batch, time), true where a state is not padding. None where nothing is.
    real: Tensor | None


def encode(model: Whisper, features: Tensor, real: Tensor | None) -> Encoded:
    """``features`` is (batch, time, mels), and zero where not ``real``. Each clip's length is even."""
    encoder = model.model.encoder
    states = functional.gelu(encoder.conv1(features.mT))
    if real is not None:
        states, real = states * real[:, None], real[:, ::2]
    states = functional.gelu(encoder.conv2(states)).transpose(1, 2).contiguous()
    states = _drop(encoder, states + encoder.embed_positions.weight[: states.shape[1]])
    for layer in encoder.layers:
        if not _is_dropped(encoder):
            states = layer.run(states, real)
    return Encoded(encoder.layer_norm(states), real)


def summed_loss(model: Whisper, audio: Encoded, inputs: Tensor, places: Tensor, labels: Tensor) -> Tensor:
    """Logits, the largest product of a step, are computed only at ``places``, which index the flattened inputs."""
    decoder = model.model.decoder
    states = _embed(decoder, inputs, 0)
    for layer in decoder.layers:
        if not _is_dropped(decoder):
            states = layer.run(states, audio.states, audio.real)
    logits = model.proj_out(decoder.layer_norm(states.flatten(0, 1).index_select(0, places)))
    return functional.cross_entropy(logits.float(), labels, reduction="sum")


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
        self._decoder, self._real, self._length = model.model.decoder, audio.real, 0
        self._heard = [_project(layer.encoder_attn, audio.states) for layer in self._decoder.layers]
        self._written: dict[int, _KeysValues] = {}

    def advance(self, tokens: Tensor) -> Tensor:
        decoder, start = self._decoder, self._length
        self._length += tokens.shape[1]
        states = _embed(decoder, tokens, start)
        for place, layer in enumerate(decoder.layers):
            normed = layer.self_attn_layer_norm(states)
            keys, values = _project(layer.self_attn, normed)
            if start:
                keys, values = (torch.cat(pair, 2) for pair in zip(self._written[place], (keys, values), strict=True))
            self._written[place] = keys, values
            states = states + _attend(layer.self_attn, normed, (keys, values), None, causal=not start)
            normed = layer.encoder_attn_layer_norm(states)
            states = _feed_forward(layer, states + _attend(layer.encoder_attn, normed, self._heard[place], self._real))
        normed = decoder.layer_norm(states)
        return normed  # type: ignore[no-any-return]

    def keep(self, rows: list[int]) -> None:
        self._real = None if self._real is None else self._real[rows]
        self._heard = [(keys[rows], values[rows]) for keys, values in self._heard]
        self._written = {place: (keys[rows], values[rows]) for place, (keys, values) in self._written.items()}


def _embed(decoder: Any, tokens: Tensor, start: int) -> Tensor:
    return _drop(
        decoder, decoder.embed_tokens(tokens) + decoder.embed_positions.weight[start : start + tokens.shape[1]]
    )


def _encoder_layer(layer: Any, states: Tensor, real: Tensor | None) -> Tensor:
    normed = layer.self_attn_layer_norm(states)
    return _feed_forward(
        layer, states + _drop(layer, _attend(layer.self_attn, normed, _project(layer.self_attn, normed), real))
    )


def _decoder_layer(layer: Any, states: Tensor, heard: Tensor, real: Tensor | None) -> Tensor:
    normed, attention = layer.self_attn_layer_norm(states), layer.encoder_attn
    states = states + _drop(
        layer, _attend(layer.self_attn, normed, _project(layer.self_attn, normed), None, causal=True)
    )
    normed, (tokens, frames) = layer.encoder_attn_layer_norm(states), (states.shape[1], heard.shape[1])
    # Multiplications for each way, without their common factor.
    folded, projected = (
        tokens * (attention.num_heads * frames + attention.embed_dim),
        frames * (attention.embed_dim + tokens),
    )
    if folded < projected and not (attention.training and attention.dropout):
        mixed = _attend_folded(attention, normed, heard, real)
    else:
        mixed = _attend(attention, normed, _project(attention, heard), real)
    return _feed_forward(layer, states + _drop(layer, mixed))


def _attend_folded(attention: Any, states: Tensor, heard: Tensor, real: Tensor | None) -> Tensor:
    """Cross-attention that never projects the frames, of which there may be 1,500 for a dozen tokens.

    q . (K h) is (q K) . h, and a weighted mean of (V h + b) is V times the mean of h, plus b.
    Whisper's keys have no bias.
    """
    heads, (batch, tokens, width) = attention.num_heads, states.shape
    queries = (attention.q_proj(states) * attention.head_dim**-0.5).view(batch * tokens, heads, -1).transpose(0, 1)
    queries = (queries @ attention.k_proj.weight.view(heads, -1, width)).transpose(0, 1).reshape(batch, -1, width)
    scores = queries @ heard.mT
    scores = scores if real is None else scores.masked_fill(~real[:, None], -torch.inf)
    means = (scores.softmax(-1) @ heard).view(batch * tokens, heads, width).transpose(0, 1)
    values = (means @ attention.v_proj.weight.view(heads, -1, width).mT).transpose(0, 1).reshape(batch, tokens, width)
    output: Tensor = attention.out_proj(values + attention.v_proj.bias)
    return output


def _heads(attention: Any, states: Tensor) -> Tensor:
    return states.view(*states.shape[:2], attention.num_heads, -1).transpose(1, 2)


def _project(attention: Any, states: Tensor) -> _KeysValues:
    return _heads(attention, attention.k_proj(states)), _heads(attention, attention.v_proj(states))


def _attend(attention: Any, states: Tensor, memory: _KeysValues, real: Tensor | None, causal: bool = False) -> Tensor:
    mask = None if real is None else real[:, None, None]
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
