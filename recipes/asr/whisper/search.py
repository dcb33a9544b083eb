"""From the encoder's states to tokens, as transformers' ``generate`` finds them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ....core.freezing.lora import weights_prepared
from ...common.models.devices import send
from .attention import CausalAttention, KVCache
from .files import TIMESTAMPS_A_SECOND, WhisperFiles
from .loops import loop_free_length
from .modules import EncoderInput, Whisper


class Decoding:
    """Incremental decoding of a batch of sequences, with a KV cache.

    Each clip has equally many sequences, its beams. They lie side by side, and share its cross-attention memory.
    """

    def __init__(self, model: Whisper, encoder_input: EncoderInput) -> None:
        self._model = model
        self._encoded = model.encode(encoder_input)
        self._cache: KVCache = {}

    def advance(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        """Logits as (sequences, tokens, vocabulary). A sequence takes any number of tokens at first, and then one."""
        given = self._sent(tokens)
        indices = torch.arange(given.numel(), device=given.device)
        logits: Tensor = self._model(self._encoded, given, indices, self._cache)
        return logits.view(*given.shape, -1).float()

    def keep(self, indices: list[int]) -> None:
        """Go on with the clips at these indices, each of which has one sequence."""
        self.reorder(indices, clips=indices)

    def reorder(self, indices: list[int], clips: list[int] | None = None) -> None:
        """Go on with the sequences at these indices, which may repeat, and with only these clips, if any are named."""
        rows = self._sent(indices)
        if clips:
            self._encoded = replace(self._encoded, lengths=[self._encoded.lengths[clip] for clip in clips])
        kept = (self._sent(clips), slice(None), slice(max(self._encoded.lengths))) if clips else None
        for attention, (keys, values) in self._cache.items():
            if isinstance(attention, CausalAttention):
                self._cache[attention] = keys[rows], values[rows]
            elif kept:
                self._cache[attention] = keys[kept], values[kept]

    def _sent(self, values: Sequence[object]) -> Tensor:
        return send(torch.tensor(values), self._encoded.values.device)


@dataclass
class Hypothesis:
    #: After the prompt, and without the end.
    tokens: list[int]
    logprob: float = 0.0
    #: The probability of the no-speech token.
    no_speech: float = 0.0
    loops: bool = False
    #: It reached the decoder's length without a loop, so the speech may go on.
    is_unfinished: bool = False
    prompt: Sequence[int] = ()

    def means_silence(self) -> bool:
        """By the rule of Whisper's makers."""
        return self.no_speech > 0.6 and self.logprob / (len(self.tokens) + 1) < -1


@dataclass(frozen=True)
class Search:
    model: Whisper
    text: WhisperFiles
    language: str
    beams: int = 1
    cut_loops: bool = False
    with_timestamps: bool = False
    #: The most tokens, the prompt's included, where that is to be fewer than the model allows.
    max_length: float = math.inf

    def __call__(self, encoder_input: EncoderInput, languages: Sequence[str] = ()) -> list[Hypothesis]:
        """``languages`` gives each clip its own."""
        prompts = [
            self.text.prompt(code, self.with_timestamps)
            for code in languages or [self.language] * len(encoder_input.lengths)
        ]
        with weights_prepared(self.model.model.decoder, self.model.proj_out):
            found = (self._greedy if self.beams == 1 else self._beams)(encoder_input, prompts)
        for hypothesis in found:
            if (length := self._without_loop(hypothesis.tokens)) is not None:
                hypothesis.loops = True
                hypothesis.tokens = hypothesis.tokens[:length] if self.cut_loops else hypothesis.tokens
            else:
                hypothesis.is_unfinished = self._is_at_limit(hypothesis.tokens)
        return found

    @cached_property
    def _prompt(self) -> list[int]:
        return self.text.prompt(self.language, self.with_timestamps)

    def _greedy(self, encoder_input: EncoderInput, prompts: list[list[int]]) -> list[Hypothesis]:
        """A finished clip leaves the batch, so one that loops costs little."""
        decoding, logits, found = self._start(encoder_input, prompts)
        active = found
        while True:
            logprobs, chosen = self._process_logits(logits, active).log_softmax(-1).max(-1)
            going = []
            for index, (logprob, token) in enumerate(_read(logprobs, chosen)):
                active[index].logprob += logprob
                if token != self.text.end:
                    active[index].tokens.append(int(token))
                    going += [] if self._must_stop(active[index]) else [index]
            if not going:
                return found
            if len(going) < len(active):
                active = [active[index] for index in going]
                decoding.keep(going)
            logits = decoding.advance([hypothesis.tokens[-1:] for hypothesis in active])[:, -1]

    def _beams(self, encoder_input: EncoderInput, prompts: list[list[int]]) -> list[Hypothesis]:
        """Each clip's best by mean logprob. A finished clip leaves the batch."""
        decoding, logits, active = self._start(encoder_input, prompts)
        finished: list[list[tuple[float, Hypothesis]]] = [[] for _ in prompts]
        clips = list(range(len(prompts)))
        vocabulary = logits.shape[1]
        while True:
            so_far = send(torch.tensor([[hypothesis.logprob] for hypothesis in active]), logits.device)
            totals = self._process_logits(logits.log_softmax(-1), active) + so_far
            logprobs, places = totals.view(len(clips), -1).topk(2 * self.beams)
            beams = len(active) // len(clips)
            going = []
            for index, best in enumerate(_read(logprobs, places // vocabulary, places % vocabulary)):
                candidates = [(index * beams + int(beam), int(token), logprob) for logprob, beam, token in best]
                going.append(self._next_beams(active, candidates, finished[clips[index]]))
            staying = [index for index, own in enumerate(going) if own]
            if not staying:
                return [own[0][1] for own in finished]
            decoding.reorder([row for own in going for row, _ in own], staying if len(staying) < len(clips) else None)
            clips = [clips[index] for index in staying]
            active = [hypothesis for own in going for _, hypothesis in own]
            logits = decoding.advance([hypothesis.tokens[-1:] for hypothesis in active])[:, -1]

    def _next_beams(
        self,
        active: Sequence[Hypothesis],
        candidates: Sequence[tuple[int, int, float]],
        finished: list[tuple[float, Hypothesis]],
    ) -> list[tuple[int, Hypothesis]]:
        """One clip's next beams, each with the row of ``active`` that it extends. Those that end go into ``finished``.

        ``candidates`` are a row, a token and their logprob, the best first.
        The clip is over, and has no beams, when no open hypothesis is better than the worst of a full finished set.
        """
        length = len(active[0].tokens) + 1
        going = []
        for rank, (row, token, logprob) in enumerate(candidates):
            is_end = token == self.text.end
            longer = replace(active[row], tokens=active[row].tokens + ([] if is_end else [token]), logprob=logprob)
            if not (is_end or self._must_stop(longer)):
                going.append((row, longer))
            elif rank < self.beams:
                finished.append((logprob / length, longer))
        finished[:] = sorted(finished, key=lambda entry: -entry[0])[: self.beams]
        if not going or (len(finished) == self.beams and going[0][1].logprob / length <= finished[-1][0]):
            return []
        # Where loops have stopped many, beams that cannot win make up the number.
        filler = going[0][0], replace(going[0][1], logprob=-torch.inf)
        return (going + [filler] * self.beams)[: self.beams]

    def _start(
        self, encoder_input: EncoderInput, prompts: list[list[int]]
    ) -> tuple[Decoding, Tensor, list[Hypothesis]]:
        decoding = Decoding(self.model, encoder_input)
        logits = decoding.advance(prompts)
        no_speech = [0.0] * len(logits)
        if self.text.no_speech is not None:
            no_speech = logits[:, 0].softmax(-1)[:, self.text.no_speech].tolist()
        found = [Hypothesis([], no_speech=own, prompt=prompt) for own, prompt in zip(no_speech, prompts, strict=True)]
        return decoding, logits[:, -1], found

    def _process_logits(self, scores: Tensor, active: Sequence[Hypothesis]) -> Tensor:
        for penalty in self._penalties:
            so_far = [[*hypothesis.prompt, *hypothesis.tokens] for hypothesis in active]
            scores = penalty(send(torch.tensor(so_far), scores.device), scores)
        suppressed = self.text.suppressed + ([] if active[0].tokens else self.text.suppressed_first)
        scores.index_fill_(1, send(torch.tensor(suppressed, dtype=torch.long), scores.device), -torch.inf)
        if self.with_timestamps:
            written = torch.tensor([hypothesis.tokens for hypothesis in active], dtype=torch.long)
            shifted = (written + self._shift) % scores.shape[1]
            scores = self._timestamp_rules(shifted, scores.roll(self._shift, 1)).roll(-self._shift, 1)
        return scores

    @cached_property
    def _penalties(self) -> list[Any]:
        """Those on repetition that the generation config asks for."""
        penalty = self.text.generation.get("repetition_penalty") or 1
        size = self.text.generation.get("no_repeat_ngram_size")
        if penalty == 1 and not size:
            return []
        from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor

        return [
            RepetitionPenaltyLogitsProcessor(float(penalty)),
            *([NoRepeatNGramLogitsProcessor(size)] if size else []),
        ]

    @cached_property
    def _shift(self) -> int:
        """transformers takes all tokens from the first timestamp on for timestamps. So added words go to the front."""
        return max(self.text.vocab_size - 1 - max(self.text.timestamp_tokens), 0)

    @cached_property
    def _timestamp_rules(self) -> Any:
        from transformers import WhisperTimeStampLogitsProcessor

        settings: Any = SimpleNamespace(
            no_timestamps_token_id=self.text.no_timestamps + self._shift,
            eos_token_id=self.text.end + self._shift,
            max_initial_timestamp_index=TIMESTAMPS_A_SECOND,
        )
        return WhisperTimeStampLogitsProcessor(settings, begin_index=0)

    def _is_at_limit(self, tokens: Sequence[int]) -> bool:
        return len(self._prompt) + len(tokens) >= min(self.max_length, self.text.max_length)

    def _must_stop(self, hypothesis: Hypothesis) -> bool:
        tokens = hypothesis.tokens
        return self._is_at_limit(tokens) or (self.cut_loops and self._without_loop(tokens) is not None)

    def _without_loop(self, tokens: Sequence[int]) -> int | None:
        """Timestamps go on rising through a loop, so only the words are compared."""
        indices = [flat for flat, token in enumerate(tokens) if self.text.is_text(token)]
        length = loop_free_length([tokens[flat] for flat in indices], self._is_at_limit(tokens))
        return None if length is None else indices[length - 1] + 1


def _read(*columns: Tensor) -> list[Any]:
    """Tensors of one shape, side by side, in one wait for the device. fp32 holds any token's number exactly."""
    return torch.stack([column.float() for column in columns], -1).tolist()
