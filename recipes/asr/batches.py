"""Clips in batches of similar length."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Protocol

from torch import Tensor

from ...core.errors import located
from ..common.data.batching import by_length
from ..common.data.corpus import Corpus
from ..common.models.base import Batch, Loader
from ..common.models.prefix import Inputs, Store
from . import audio
from .formats.manifest import Example
from .schema import AsrDataConfig

log = logging.getLogger(__name__)


class View(Protocol):
    """How a clip's samples become the encoder's input."""

    @property
    def key(self) -> str | None:
        """Tells it from the model's other views. None for one whose outputs are not worth storing."""

    def features(self, samples: audio.Samples, augment_seed: str | None) -> Tensor:
        """Time first."""


@dataclass(frozen=True)
class ClipBatcher:
    data: AsrDataConfig
    corpus: Corpus[Example]
    view: View
    _digests: dict[audio.Clip, bytes] = field(default_factory=dict)

    def plan(self, split: str, seed: str | None) -> list[Loader]:
        return self.loaders(self.corpus.epoch(split, seed, seconds_of), seed)

    def loaders(self, examples: Sequence[Example], seed: str | None) -> list[Loader]:
        batches = by_length([example.clip.seconds for example in examples], self.data.batch_size, seed)
        augment_seed = seed if self.data.augment else None
        return [partial(self.load, [examples[index] for index in indices], augment_seed) for indices in batches]

    def load(self, examples: Sequence[Example], augment_seed: str | None, store: Store | None) -> Batch[Example]:
        samples = cache(read_example)

        def features(index: int) -> Tensor:
            example = examples[index]
            # The key follows the samples, so that one clip's states are never stored under another's.
            if contents and (digest := _digest(samples(example))) != self._digests[example.clip]:
                log.warning("%s has changed while the run goes on. Its new content is used.", example.clip.path)
                self._digests[example.clip] = digest
            if contents:
                contents[index] = contents[index][0], digest
            return self.view.features(samples(example), augment_seed and f"{augment_seed}/{example.id}")

        contents = [(self.view.key, self.digest(example, samples)) for example in examples if self.view.key is not None]
        makers = [partial(features, index) for index in range(len(examples))]
        return Batch(examples, Inputs(makers, contents or None, store, are_costly=True))

    def transcribe(self, clips: Sequence[audio.Clip], predict: Callable[[Any], Sequence[str]]) -> list[str]:
        texts: dict[Example, str] = {}
        examples = [Example("", "", clip) for clip in clips]
        for load in self.loaders(examples, None):
            batch = load(None)
            texts |= zip(batch.examples, predict(batch), strict=True)
        return [texts[example] for example in examples]

    def digest(self, example: Example, read: Callable[[Example], audio.Samples]) -> bytes:
        if example.clip not in self._digests:
            self._digests[example.clip] = _digest(read(example))
        return self._digests[example.clip]


def seconds_of(example: Example) -> float:
    return example.clip.seconds


def _digest(samples: audio.Samples) -> bytes:
    return hashlib.sha256(samples.data).digest()


def read_example(example: Example) -> audio.Samples:
    with located(example.source):
        return audio.read(example.clip)
