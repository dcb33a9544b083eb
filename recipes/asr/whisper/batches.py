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
from .concatenation import Concatenator, DecoderTarget
from .files import WhisperFiles
from .window import Window

_TIMESTAMPED_SHARE = 0.3
#: An epoch has one long window of concatenated clips for so many clips, and at least so many windows.
_CLIPS_FOR_A_WINDOW = 100
_LEAST_WINDOWS = 3


@dataclass(frozen=True)
class WhisperBatch(Batch[Example]):
    window: Window
    targets: Sequence[DecoderTarget]
    #: A long window that is trained in the same step.
    long_window: "WhisperBatch | None" = None


@dataclass(frozen=True, kw_only=True)
class WhisperBatcher(ClipBatcher):
    view: Window
    text: WhisperFiles
    #: None without model.long_audio.
    concatenator: Concatenator | None

    def long_windows(self) -> int:
        """In each epoch."""
        clips = self.corpus.epoch_size()
        wanted = max(round(clips / _CLIPS_FOR_A_WINDOW), _LEAST_WINDOWS)
        return min(wanted, math.ceil(clips / self.data.batch_size)) if self.concatenator else 0

    def plan(self, split: str, seed: str | None) -> list[Loader]:
        if seed is None:
            return super().plan(split, seed)
        order = self.loaders(self.corpus.epoch(split, seed, seconds_of), seed)
        count = self.long_windows()
        indices = {int((number + 0.5) * len(order) / count): number for number in range(count)}
        if self.concatenator:
            return [partial(self._for_long_audio, load, seed, indices.get(index)) for index, load in enumerate(order)]
        return order

    def load(self, examples: Sequence[Example], augment_seed: str | None, store: Store | None) -> WhisperBatch:
        targets = [DecoderTarget(self.text.encode(example.text), language=example.language) for example in examples]
        return WhisperBatch(examples, super().load(examples, augment_seed, store).inputs, self.view, targets)

    def _for_long_audio(self, load: Loader, seed: str, window: int | None, store: Store | None) -> WhisperBatch:
        batch = load(store)
        assert isinstance(batch, WhisperBatch)
        targets = [self._timestamped(*pair, seed) for pair in zip(batch.examples, batch.targets, strict=True)]
        return replace(batch, targets=targets, long_window=None if window is None else self.long_window(seed, window))

    def _timestamped(self, example: Example, target: DecoderTarget, seed: str) -> DecoderTarget:
        *words, end = target.tokens
        fits = 0 < len(words) < self.text.positions - len(self.text.prompt("en"))
        is_drawn = random.Random(f"{seed}/{example.name}").random() < _TIMESTAMPED_SHARE
        if self.text.first_timestamp is None or not (fits and is_drawn):
            return target
        tokens = [self.text.timestamp_at(0), *words, self.text.timestamp_at(example.clip.seconds), end]
        return replace(target, tokens=tokens, with_timestamps=True)

    def long_window(self, seed: str, number: int) -> WhisperBatch:
        """There are few, so their kinds take turns: a third have no timestamp tokens, and half have previous text."""
        assert self.concatenator is not None
        turn = number + random.Random(seed).randrange(6)
        with_timestamps = self.text.first_timestamp is not None and turn % 3 != 0
        with_context = self.text.previous is not None and turn % 2 == 0
        samples, target = self.concatenator.window(f"{seed}/{number}", with_timestamps, with_context)
        features = partial(self.view.features, samples, f"{seed}/{number}" if self.data.augment else None)
        return WhisperBatch((), Inputs([features], None, None), self.view, [target])
