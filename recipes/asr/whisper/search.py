"""From the encoder's states to tokens, as transformers' ``generate`` finds them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .attention import CausalAttention, Memory
from .files import MARKS_A_SECOND, WhisperFiles
from .loops import loop_free_length
from .model import Heard, Whisper


class Decoding:
    """Some rows' decoders, each at the end of what it has been given."""

    def __init__(self, model: Whisper, heard: Heard) -> None:
        self._model = model
        self._heard = model.encode(heard)
        self._memory: Memory = {}

    def advance(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        """(rows, tokens, vocabulary): the logits after each. A row takes any number at first, and then one."""
        given = torch.tensor(tokens, device=self._heard.values.device)
        places = torch.arange(given.numel(), device=given.device)
        logits: Tensor = self._model(self._heard, given, places, self._memory)
        return logits.view(*given.shape, -1).float()

    def keep(self, rows: list[int]) -> None:
        """Go on with these rows, which may repeat."""
        lengths = [self._heard.lengths[row] for row in rows]
        self._heard = replace(self._heard, lengths=lengths)
        for attention, (keys, values) in self._memory.items():
            end = None if isinstance(attention, CausalAttention) else max(lengths)
            self._memory[attention] = keys[rows, :, :end], values[rows, :, :end]

    def reorder(self, rows: list[int]) -> None:
        """As ``keep``, for as many rows, which all hear one clip."""
        for attention, (keys, values) in self._memory.items():
            if isinstance(attention, CausalAttention):
                self._memory[attention] = keys[rows], values[rows]


@dataclass
class Hypothesis:
    #: After the prompt, and without the end.
    tokens: list[int]
    log_chance: float = 0.0
    #: The model's own belief that nobody speaks.
    no_speech: float = 0.0
    loops: bool = False
    #: It reached the decoder's length without a loop, so the speech may go on.
    is_unfinished: bool = False
    prompt: Sequence[int] = ()

    def means_silence(self) -> bool:
        """By the rule of Whisper's makers."""
        return self.no_speech > 0.6 and self.log_chance / (len(self.tokens) + 1) < -1


@dataclass(frozen=True)
class Search:
    model: Whisper
    text: WhisperFiles
    language: str
    beams: int = 1
    cut_loops: bool = False
    marked: bool = False

    def __call__(self, heard: Heard, languages: Sequence[str] = ()) -> list[Hypothesis]:
        """``languages`` gives each clip its own."""
        prompts = [self.text.prompt(code, self.marked) for code in languages or [self.language] * len(heard.lengths)]
        if self.beams == 1:
            found = self._greedy(heard, prompts)
        else:
            heard = self.model.encode(heard)
            clips = [
                replace(heard, values=row[None, :n], lengths=[n])
                for row, n in zip(heard.values, heard.lengths, strict=True)
            ]
            found = list(map(self._beams, clips, prompts))
        for hypothesis in found:
            if (length := self._without_loop(hypothesis.tokens)) is not None:
                hypothesis.loops = True
                hypothesis.tokens = hypothesis.tokens[:length] if self.cut_loops else hypothesis.tokens
            else:
                hypothesis.is_unfinished = self._is_at_limit(hypothesis.tokens)
        return found

    @cached_property
    def _prompt(self) -> list[int]:
        return self.text.prompt(self.language, self.marked)

    def _greedy(self, heard: Heard, prompts: list[list[int]]) -> list[Hypothesis]:
        """A finished clip leaves the batch, so one that loops costs little."""
        decoding, logits, found = self._start(heard, prompts)
        active = found
        while True:
            chances, chosen = self._allowed(logits, active).log_softmax(-1).max(-1)
            going = []
            for row, (chance, token) in enumerate(zip(chances.tolist(), chosen.tolist(), strict=True)):
                active[row].log_chance += chance
                if token != self.text.end:
                    active[row].tokens.append(token)
                    going += [] if self._must_stop(active[row]) else [row]
            if not going:
                return found
            if len(going) < len(active):
                active = [active[row] for row in going]
                decoding.keep(going)
            logits = decoding.advance([hypothesis.tokens[-1:] for hypothesis in active])[:, -1]

    def _beams(self, heard: Heard, prompt: list[int]) -> Hypothesis:
        """The best by mean log chance. It ends when no open hypothesis is better than the worst of a full set."""
        decoding, logits, active = self._start(heard, [prompt])
        finished: list[tuple[float, Hypothesis]] = []
        while True:
            length = len(active[0].tokens) + 1
            so_far = logits.new_tensor([hypothesis.log_chance for hypothesis in active])
            best = (self._allowed(logits.log_softmax(-1), active) + so_far[:, None]).flatten().topk(2 * self.beams)
            going: list[tuple[int, Hypothesis]] = []
            for rank, (chance, place) in enumerate(zip(best.values.tolist(), best.indices.tolist(), strict=True)):
                row, token = divmod(place, logits.shape[1])
                is_end = token == self.text.end
                longer = replace(
                    active[row], tokens=active[row].tokens + ([] if is_end else [token]), log_chance=chance
                )
                if not (is_end or self._must_stop(longer)):
                    going.append((row, longer))
                elif rank < self.beams:
                    finished.append((chance / length, longer))
            finished = sorted(finished, key=lambda entry: -entry[0])[: self.beams]
            if not going or (len(finished) == self.beams and going[0][1].log_chance / length <= finished[-1][0]):
                return finished[0][1]
            rows = [row for row, _ in going[: self.beams]]
            (decoding.reorder if len(rows) == len(active) else decoding.keep)(rows)
            active = [hypothesis for _, hypothesis in going[: self.beams]]
            logits = decoding.advance([hypothesis.tokens[-1:] for hypothesis in active])[:, -1]

    def _start(self, heard: Heard, prompts: list[list[int]]) -> tuple[Decoding, Tensor, list[Hypothesis]]:
        decoding = Decoding(self.model, heard)
        logits = decoding.advance(prompts)
        no_speech = [0.0] * len(logits)
        if self.text.no_speech is not None:
            no_speech = logits[:, 0].softmax(-1)[:, self.text.no_speech].tolist()
        found = [Hypothesis([], no_speech=own, prompt=prompt) for own, prompt in zip(no_speech, prompts, strict=True)]
        return decoding, logits[:, -1], found

    def _allowed(self, scores: Tensor, active: Sequence[Hypothesis]) -> Tensor:
        for penalty in self._penalties:
            so_far = [[*hypothesis.prompt, *hypothesis.tokens] for hypothesis in active]
            scores = penalty(torch.tensor(so_far, device=scores.device), scores)
        scores[:, self.text.suppressed + ([] if active[0].tokens else self.text.suppressed_first)] = -torch.inf
        if self.marked:
            written = torch.tensor([hypothesis.tokens for hypothesis in active], dtype=torch.long)
            shifted = (written + self._shift) % scores.shape[1]
            scores = self._rules_of_marks(shifted, scores.roll(self._shift, 1)).roll(-self._shift, 1)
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
    def _rules_of_marks(self) -> Any:
        from transformers import WhisperTimeStampLogitsProcessor

        settings: Any = SimpleNamespace(
            no_timestamps_token_id=self.text.no_marks + self._shift,
            eos_token_id=self.text.end + self._shift,
            max_initial_timestamp_index=MARKS_A_SECOND,
        )
        return WhisperTimeStampLogitsProcessor(settings, begin_index=0)

    def _is_at_limit(self, tokens: Sequence[int]) -> bool:
        return len(self._prompt) + len(tokens) >= self.text.max_length

    def _must_stop(self, hypothesis: Hypothesis) -> bool:
        tokens = hypothesis.tokens
        return self._is_at_limit(tokens) or (self.cut_loops and self._without_loop(tokens) is not None)

    def _without_loop(self, tokens: Sequence[int]) -> int | None:
        """Marks go on rising through a loop, so only the words are compared."""
        places = [place for place, token in enumerate(tokens) if self.text.is_text(token)]
        length = loop_free_length([tokens[place] for place in places], self._is_at_limit(tokens))
        return None if length is None else places[length - 1] + 1
