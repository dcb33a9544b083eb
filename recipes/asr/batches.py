"""What all speech tasks share: the clips, their batches and the error rates."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

from torch import Tensor

from ...core.errors import located
from ...core.training.task import Prediction, Shard
from ..common.data.batching import by_length, prefetch
from ..common.data.corpus import Corpus
from ..common.models.prefix import EncoderCache, Inputs, digest_of
from ..common.parts import Batch, TextTask
from . import audio, scoring
from .audio import pauses
from .formats.manifest import Example
from .schema import AsrConfig


class SpeechTask(TextTask[Example]):
    """A batch's ``view`` says how its samples become the encoder's input, for a model that has several ways."""

    cache: EncoderCache
    #: The longest clip that the model takes.
    max_seconds: float
    #: The longest piece to cut from a recording that is longer than that.
    piece_seconds = pauses.MOST

    def __init__(self, config: AsrConfig, corpus: Corpus[Example]) -> None:
        self._config, self._corpus, self._view = config, corpus, ""
        self._digests: dict[audio.Clip, bytes] = {}
        self._may_cache = True
        scored = corpus.splits.get("valid") or corpus.splits.get("test") or []
        self.metric = scoring.choose_metric(example.text for example in scored[:1000])

    @abstractmethod
    def _features(self, samples: audio.Samples, view: str, augment_seed: str | None) -> Tensor:
        """One clip's input, time first."""

    @abstractmethod
    def _describe_model(self) -> str: ...

    def batch_count(self, split: str) -> int:
        return math.ceil(len(self._corpus.splits.get(split, ())) / self._config.data.batch_size)

    def batches(self, split: str, shard: Shard, epoch: int, position: int) -> Iterator[Batch[Example]]:
        examples, data = self._corpus.splits[split], self._config.data
        seed = f"{self._config.seed}/{epoch}" if split == "train" else None

        def load(entry: tuple[list[int], str]) -> Batch[Example]:
            return self._load([examples[place] for place in entry[0]], entry[1], seed if data.augment else None)

        return prefetch(
            load, shard.take(self._order(examples, seed), position), data.workers, self.device.type == "cuda"
        )

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return scoring.error_rates(totals)

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        references, hypotheses = ([row[key] for row in predictions] for key in ("reference", "hypothesis"))
        return scoring.error_kinds(references, hypotheses, by_character=self.metric == "cer") | super().details(
            predictions
        )

    def transcribe(self, clips: Sequence[audio.Clip]) -> list[str]:
        found: dict[int, str] = {}
        for places in by_length([clip.seconds for clip in clips], self._config.data.batch_size):
            batch = self._load([Example("", "", clips[place]) for place in places], self._view, None)
            found |= zip(places, self._write(batch), strict=True)
        return [found[place] for place in range(len(clips))]

    def knows_language(self) -> bool:
        """False for a model that must work it out for each recording."""
        return True

    def describe(self) -> list[str]:
        sizes = ", ".join(
            f"{split} {len(examples)} clips ({sum(example.clip.seconds for example in examples) / 60:.1f} min)"
            for split, examples in self._corpus.splits.items()
        )
        data, first = self._config.data, next(iter(self._corpus.splits), "train")
        lines = [f"Data:  {getattr(data, first) or data.train or data.demo}: {sizes}"] if sizes else []
        return [f"Model: {self._config.model.name}, {self._describe_model()}", *lines]

    def scoring_key(self, split: str) -> object:
        content = [(self._digest(e.clip, partial(audio.read, e.clip)), e.text) for e in self._corpus.splits[split]]
        return digest_of(self.cache.settings, content, self._view, self.files())

    def trial(self) -> tuple[str, str, str] | None:
        return "transcribe", "audio", self._corpus.splits["valid"][0].clip.path

    def _totals(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        return scoring.error_totals(references, hypotheses)

    def _order(self, examples: Sequence[Example], seed: str | None) -> list[tuple[list[int], str]]:
        """The batches of a split, each with its view. Only training has a seed."""
        lengths = [example.clip.seconds for example in examples]
        return [(places, self._view) for places in by_length(lengths, self._config.data.batch_size, seed)]

    def _digest(self, clip: audio.Clip, samples: Callable[[], audio.Samples]) -> bytes:
        if clip not in self._digests:
            self._digests[clip] = hashlib.sha256(samples().data).digest()
        return self._digests[clip]

    def _load(self, examples: Sequence[Example], view: str, augment_seed: str | None) -> Batch[Example]:
        @cache
        def samples(example: Example) -> audio.Samples:
            with located(example.source):
                return audio.read(example.clip)

        def features(example: Example) -> Tensor:
            return self._features(samples(example), view, augment_seed and f"{augment_seed}/{example.id}")

        def content(example: Example) -> object:
            return view, self._digest(example.clip, partial(samples, example))

        return Batch(examples, Inputs(self.cache, examples, features, content if self._may_cache else None))
