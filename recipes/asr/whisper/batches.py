"""Whisper's batches."""

import random
from dataclasses import dataclass, replace

from ...common.parts import Loader
from ..batches import ClipBatcher
from .window import Window


@dataclass(frozen=True, kw_only=True)
class WhisperBatcher(ClipBatcher):
    view: Window
    #: With a trimmed window, the share of the training clips that keep the full one.
    full_share: float

    def full_batches(self) -> int:
        batches = len(self.corpus.splits.get("train", ())) // self.data.batch_size
        return round(self.full_share * batches) if self.view.kind == "trim" else 0

    def plan(self, split: str, seed: str | None) -> list[Loader]:
        """The same few clips get the full window in each epoch, so that the cache has them."""
        if seed is None or not (count := self.full_batches()):
            return super().plan(split, seed)
        examples = list(self.corpus.splits[split])
        random.Random(0).shuffle(examples)
        border = count * self.data.batch_size
        order = self.loaders(examples[border:], seed)
        total = len(order) + count
        in_full = replace(self, view=replace(self.view, kind="full"))
        for number, load in enumerate(in_full.loaders(examples[:border], seed)):
            order.insert(int((number + 0.5) * total / count), load)
        return order
