"""Utterance concatenation: clips put end to end into windows like those of long-form decoding."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ...common.data.corpus import Corpus
from ..audio import RATE, Samples
from ..batches import read_example, seconds_of
from ..formats.manifest import Example
from .files import WhisperFiles

#: In seconds. A made-up gap is at most the first. A real one keeps its audio up to the second, since a
#: longer one may hold speech that no transcript has; and past the third, two segments are no neighbours.
_GAP = 0.8
_RECORDED_GAP = 1.0
_NEIGHBOUR_GAP = 10.0
_SHORTEST_WINDOW = 8.0
#: The share of timestamped windows that are a recording's last, and so are not full.
_LAST_SHARE = 0.25
#: The windows are made of the examples of one epoch, which has this seed, and of their neighbours.
POOL_SEED = "joined"


@dataclass(frozen=True)
class DecoderTarget:
    """The decoder's labels for one input, and what its prompt holds."""

    tokens: Sequence[int]
    with_timestamps: bool = False
    #: The previous window's tokens, on which there is no loss.
    context: Sequence[int] = ()
    #: Empty for the run's own.
    language: str = ""


@dataclass(frozen=True)
class _Link:
    """A clip, and what lies between it and the one before."""

    example: Example
    gap: float
    gap_audio: Example | None = None


@dataclass(frozen=True)
class Concatenator:
    corpus: Corpus[Example]
    text: WhisperFiles
    #: Training examples whose text must not be trained on, even as a neighbour's.
    left_out: frozenset[Example] = frozenset()

    def window(self, seed: str, with_timestamps: bool, with_context: bool) -> tuple[Samples, DecoderTarget]:
        rng = random.Random(seed)
        chain = self._chain(rng)
        context: list[int] = []
        link = next(chain)
        if with_context:
            _, context, link = self._fill(link, chain, rng.uniform(0, self.text.max_seconds), with_timestamps)
        is_full = with_timestamps and rng.random() >= _LAST_SHARE
        seconds = self.text.max_seconds if is_full else rng.uniform(_SHORTEST_WINDOW, self.text.max_seconds)
        placed, tokens, cut = self._fill(link, chain, seconds, with_timestamps)
        end = placed[-1][0] + placed[-1][1].example.clip.seconds
        start = end + cut.gap
        if is_full and start < seconds < start + cut.example.clip.seconds and cut.example.text:
            placed.append((start, cut))
            tokens.append(self.text.timestamp_at(start))  # which tells the caller to go on from here
            end = seconds
        tokens.append(self.text.end)
        if (
            len(self.text.prompt("en", with_timestamps)) + len(tokens) - 1 > self.text.positions
        ):  # one clip fills the decoder
            return self.window(seed, with_timestamps=False, with_context=False)
        room = min(self.text.positions // 2 - 1, self.text.positions - len(tokens) - len(self.text.prompt("en")) - 1)
        return _mixed(placed, end), DecoderTarget(
            tokens, with_timestamps, context[-room:] if room > 0 else (), link.example.language
        )

    def _fill(
        self, link: _Link, chain: Iterator[_Link], seconds: float, with_timestamps: bool
    ) -> tuple[list[tuple[float, _Link]], list[int], _Link]:
        """The clips that fit whole, each with its start; their tokens; and the next clip. The first always fits."""
        placed: list[tuple[float, _Link]] = []
        tokens: list[int] = []
        start = min(link.gap, _GAP, self.text.max_seconds - link.example.clip.seconds)
        while True:
            end = start + link.example.clip.seconds
            words = self.text.encode(link.example.text)[:-1]
            if with_timestamps and words:
                words = [self.text.timestamp_at(start), *words, self.text.timestamp_at(end)]
            if placed and (end > seconds or len(tokens) + len(words) > self.text.positions // 2):
                return placed, tokens, link
            placed.append((start, link))
            tokens += words
            link = next(chain)
            start = end + link.gap

    def _chain(self, rng: random.Random) -> Iterator[_Link]:
        """A segment is followed by its real neighbour at its real distance; another clip by any of its language."""
        first = rng.choice(self._pool)
        link = _Link(first, rng.uniform(0, _GAP))
        while True:
            yield link
            link = self._neighbours.get(link.example) or _Link(
                rng.choice(self._by_language[first.language]), rng.uniform(0, _GAP)
            )

    @cached_property
    def _pool(self) -> list[Example]:
        return self.corpus.epoch("train", POOL_SEED, seconds_of)

    @cached_property
    def _by_language(self) -> dict[str, list[Example]]:
        found = defaultdict(list)
        for example in self._pool:
            found[example.language].append(example)
        return found

    @cached_property
    def _neighbours(self) -> dict[Example, _Link]:
        recordings: dict[object, list[tuple[str, Example]]] = defaultdict(list)
        for split, examples in self.corpus.splits.items():
            for example in examples:
                recordings[example.clip.path, example.clip.channel].append((split, example))
        links = {}
        for segments in recordings.values():
            segments.sort(key=lambda segment: segment[1].clip.start)
            for (split, one), (next_split, other) in pairwise(segments):
                end = one.clip.start + one.clip.frames
                between = replace(one.clip, start=end, frames=other.clip.start - end)
                if (
                    split == next_split == "train"
                    and other not in self.left_out
                    and one.language == other.language
                    and -0.01 <= between.seconds <= _NEIGHBOUR_GAP
                ):
                    is_recorded = 0.01 <= between.seconds <= _RECORDED_GAP
                    links[one] = _Link(
                        other, max(between.seconds, 0), replace(one, clip=between) if is_recorded else None
                    )
        return links


def _mixed(placed: Sequence[tuple[float, _Link]], seconds: float) -> Samples:
    window = np.zeros(round(seconds * RATE), np.float32)
    for start, link in placed:
        first = round(start * RATE)
        if link.gap_audio is not None and first:
            before = read_example(link.gap_audio)[-first:]
            window[first - len(before) : first] = before
        samples = read_example(link.example)[: len(window) - first]
        window[first : first + len(samples)] = samples
    return window
