"""Whisper's batches."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...common.models.base import Batch, Loader
from ...common.models.prefix import Inputs, Store
from ..batches import ClipBatcher, seconds_of
from ..formats.manifest import Example
from .files import WhisperFiles
from .joining import Joiner, Lesson
from .window import Window

_MARKED_SHARE = 0.3
#: An epoch has a joined window for so many clips, and no fewer than the least.
_CLIPS_FOR_A_WINDOW = 100
_LEAST_WINDOWS = 3


@dataclass(frozen=True)
class WhisperBatch(Batch[Example]):
    window: Window
    lessons: Sequence[Lesson]
    #: A long window that is trained in the same step.
    joined: "WhisperBatch | None" = None


@dataclass(frozen=True, kw_only=True)
class WhisperBatcher(ClipBatcher):
    view: Window
    text: WhisperFiles
    #: None without model.long_audio.
    joiner: Joiner | None

    def joined_windows(self) -> int:
        """In each epoch."""
        clips = self.corpus.epoch_size()
        wanted = max(round(clips / _CLIPS_FOR_A_WINDOW), _LEAST_WINDOWS)
        return min(wanted, math.ceil(clips / self.data.batch_size)) if self.joiner else 0

    def plan(self, split: str, seed: str | None) -> list[Loader]:
        if seed is None:
            return super().plan(split, seed)
        order = self.loaders(self.corpus.epoch(split, seed, seconds_of), seed)
        count = self.joined_windows()
        places = {int((number + 0.5) * len(order) / count): number for number in range(count)}
        if self.joiner:
            return [partial(self._for_long_audio, load, seed, places.get(place)) for place, load in enumerate(order)]
        return order

    def load(self, examples: Sequence[Example], augment_seed: str | None, store: Store | None) -> WhisperBatch:
        lessons = [Lesson(self.text.encode(example.text), language=example.language) for example in examples]
        return WhisperBatch(examples, super().load(examples, augment_seed, store).inputs, self.view, lessons)

    def _for_long_audio(self, load: Loader, seed: str, window: int | None, store: Store | None) -> WhisperBatch:
        batch = load(store)
        assert isinstance(batch, WhisperBatch)
        lessons = [self._marked(*pair, seed) for pair in zip(batch.examples, batch.lessons, strict=True)]
        return replace(batch, lessons=lessons, joined=None if window is None else self._joined(seed, window))

    def _marked(self, example: Example, lesson: Lesson, seed: str) -> Lesson:
        *words, end = lesson.tokens
        fits = 0 < len(words) < self.text.positions - len(self.text.prompt("en"))
        is_drawn = random.Random(f"{seed}/{example.name}").random() < _MARKED_SHARE
        if self.text.first_mark is None or not (fits and is_drawn):
            return lesson
        tokens = [self.text.mark_at(0), *words, self.text.mark_at(example.clip.seconds), end]
        return replace(lesson, tokens=tokens, marked=True)

    def _joined(self, seed: str, number: int) -> WhisperBatch:
        """There are few, so their kinds take turns: a third have no marks, and half have previous text."""
        assert self.joiner is not None
        turn = number + random.Random(seed).randrange(6)
        marked = self.text.first_mark is not None and turn % 3 != 0
        with_context = self.text.previous is not None and turn % 2 == 0
        samples, lesson = self.joiner.window(f"{seed}/{number}", marked, with_context)
        features = partial(self.view.features, samples, f"{seed}/{number}" if self.data.augment else None)
        return WhisperBatch((), Inputs([features], None, None), self.view, [lesson])
