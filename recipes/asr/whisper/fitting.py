"""A merged window for one model: its attention sinks, and the coarsest merging that stays near the full window."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from ..formats.manifest import Example
from . import languages
from .files import TIMESTAMPS_A_SECOND, WhisperFiles
from .merging import TAIL, Merging
from .modules import EncoderInput, Whisper
from .search import Decoding, Search

#: In a checkpoint, so that a run goes on with the window that it began with.
FILE = "window.json"
_CLIPS = 4
_TOKENS = 32
_SINKS = 12
#: The sinks are found on a clip of at most so many seconds, since speech takes the place of those under it.
_PROBE_SECONDS = 2.0
_BLOCKS = (96, 192, 384)
#: The most KL divergence from the full window, in nats for each token.
_MOST_KL = 0.1

#: A clip's encoder states, at the full window where there is no merging.
Encode = Callable[[Example, Merging | None], EncoderInput]


@dataclass(frozen=True)
class Fit:
    #: None where no merging is near enough.
    merging: Merging | None
    #: From the full window, for the last merging that was tried.
    kl: float

    def describe(self) -> str:
        measure = f"KL {self.kl:.3f} a token from the full window, on a few clips"
        if self.merging is None:
            return f"not merged, since even {_BLOCKS[-1]} blocks of padding have {measure}"
        return f"{self.merging.blocks} blocks stand for the padding: {measure}"

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        stored = json.loads(content)
        own = stored["merging"]
        return cls(own and Merging(**own | {"sinks": tuple(own["sinks"])}), stored["kl"])


def sample_of(examples: Sequence[Example], frames: int) -> list[Example]:
    """Of those that are short enough to merge, the middle one of each quarter by length, the shortest first."""
    plain = Merging(frames)
    ranked = sorted(examples, key=lambda example: example.clip.seconds)
    ranked = [example for example in ranked if plain.feature_frames(_frames_of(example)) < frames]
    count = min(_CLIPS, len(ranked))
    return [ranked[(2 * band + 1) * len(ranked) // (2 * count)] for band in range(count)]


def fit_merging(model: Whisper, text: WhisperFiles, sample: Sequence[Example], encode: Encode) -> Fit:
    """Compares along the tokens that the model writes at the full window, so it needs no transcripts."""
    full = [encode(example, None) for example in sample]
    paths = [_greedy_path(model, text, states, example.language) for states, example in zip(full, sample, strict=True)]
    expected = torch.cat([_logprobs(model, states, *path) for states, path in zip(full, paths, strict=True)])

    def divergence(merging: Merging) -> float:
        found = [_logprobs(model, encode(one, merging), *path) for one, path in zip(sample, paths, strict=True)]
        return max(float(functional.kl_div(torch.cat(found), expected, reduction="batchmean", log_target=True)), 0.0)

    clip = sample[0].clip
    probe = replace(sample[0], clip=replace(clip, frames=min(clip.frames, round(_PROBE_SECONDS * clip.rate))))
    states = full[0] if probe == sample[0] else encode(probe, None)
    sinks = _sinks(model, states, [*paths[0][0], *paths[0][1]], _frames_of(probe))
    for blocks in _BLOCKS:
        candidates = [Merging(text.frames, blocks, pooling, sinks) for pooling in ("mean", "middle")]
        kl, best = min(((divergence(merging), merging) for merging in candidates), key=lambda pair: pair[0])
        if kl <= _MOST_KL:
            return Fit(best, round(kl, 4))
    return Fit(None, round(kl, 4))


def _greedy_path(model: Whisper, text: WhisperFiles, states: EncoderInput, code: str) -> tuple[list[int], list[int]]:
    """The prompt, and the first tokens that follow it."""
    (code,) = languages.or_likeliest([code], model, text, states)
    return text.prompt(code), Search(model, text, code, cut_loops=True, max_length=_TOKENS)(states)[0].tokens


def _logprobs(model: Whisper, states: EncoderInput, prompt: list[int], tokens: list[int]) -> Tensor:
    """(tokens + 1, vocabulary): for each token, and for the one after the last."""
    return Decoding(model, states).advance([[*prompt, *tokens]])[0, len(prompt) - 1 :].log_softmax(-1)


def _sinks(model: Whisper, states: EncoderInput, tokens: list[int], clip_frames: int) -> tuple[int, ...]:
    """The frames of padding, short of the tail, that draw most of the cross-attention."""
    attentions: list[Any] = [layer.encoder_attn for layer in model.model.decoder.layers]
    outputs: dict[object, Tensor] = {}
    with ExitStack() as hooks:
        for layer in (layer for attention in attentions for layer in (attention.q_proj, attention.k_proj)):
            hooks.enter_context(layer.register_forward_hook(lambda own, _, out: outputs.__setitem__(own, out[0])))
        Decoding(model, states).advance([tokens])
    drawn = []
    for attention in attentions:
        queries, keys = (
            outputs[layer].float().unflatten(1, (attention.heads, -1)).transpose(0, 1)
            for layer in (attention.q_proj, attention.k_proj)
        )
        drawn.append((queries @ keys.mT * keys.shape[2] ** -0.5).softmax(-1).sum((0, 1)))
    of_padding = torch.stack(drawn).sum(0)[clip_frames:-TAIL]
    return tuple(sorted((clip_frames + of_padding.topk(_SINKS).indices).tolist()))


def _frames_of(example: Example) -> int:
    return round(example.clip.seconds * TIMESTAMPS_A_SECOND)
