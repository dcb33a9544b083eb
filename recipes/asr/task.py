"""What all speech tasks share: the corpus, its batches and the error rates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...core.errors import located
from ...core.task import Prediction, Shard
from ..common.batching import by_length, prefetch
from . import audio, scoring
from .corpus import Corpus
from .manifest import Example
from .schema import AsrConfig


@dataclass(frozen=True)
class Batch:
    examples: Sequence[Example]
    #: (batch, time, ...), zero past each clip's ``frames``.
    features: Tensor
    frames: list[int]


class SpeechTask(ABC):
    higher_is_better = False

    def __init__(self, config: AsrConfig, corpus: Corpus) -> None:
        self._config, self._corpus = config, corpus
        self.metric = scoring.choose_metric(example.text for example in corpus.splits["valid"][:1000])

    @abstractmethod
    def _features(self, samples: audio.Samples, augment_seed: str | None) -> Tensor:
        """One clip's input, time first."""

    @abstractmethod
    def _transcribe(self, batch: Batch) -> list[str]: ...

    @abstractmethod
    def _describe_model(self) -> str: ...

    def batch_count(self, split: str) -> int:
        return math.ceil(len(self._corpus.splits.get(split, ())) / self._config.data.batch_size)

    def batches(self, split: str, shard: Shard, epoch: int, position: int) -> Iterator[Batch]:
        examples, data = self._corpus.splits[split], self._config.data
        seed = f"{self._config.seed}/{epoch}" if split == "train" else None
        order = by_length([example.clip.seconds for example in examples], data.batch_size, seed)
        chosen = ([examples[place] for place in places] for places in shard.take(order, position))
        return prefetch(lambda batch: self._load(batch, seed if data.augment else None), chosen, data.workers)

    def example_ids(self, batch: Batch) -> list[str]:
        return [example.id for example in batch.examples]

    def score(self, batch: Batch) -> tuple[dict[str, float], list[Prediction]]:
        hypotheses = self._transcribe(batch)
        return scoring.error_totals([example.text for example in batch.examples], hypotheses), [
            {"id": example.id, "reference": example.text, "hypothesis": hypothesis}
            for example, hypothesis in zip(batch.examples, hypotheses, strict=True)
        ]

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return scoring.error_rates(totals)

    def describe(self) -> list[str]:
        sizes = ", ".join(
            f"{split} {len(examples)} clips ({sum(example.clip.seconds for example in examples) / 60:.1f} min)"
            for split, examples in self._corpus.splits.items()
        )
        data = self._config.data
        return [
            f"Model: {self._config.model.name}, {self._describe_model()}",
            f"Data:  {data.train or data.demo}: {sizes}",
        ]

    def counts(self) -> dict[str, dict[str, int]]:
        corpus = self._corpus
        return {split: {"used": len(used), "skipped": corpus.skipped[split]} for split, used in corpus.splits.items()}

    def fingerprint(self, split: str) -> str:
        return self._corpus.fingerprint(split)

    def _load(self, examples: Sequence[Example], augment_seed: str | None) -> Batch:
        clips = []
        for example in examples:
            with located(example.source):
                clips.append(self._features(audio.read(example.clip), augment_seed and f"{augment_seed}/{example.id}"))
        return Batch(examples, pad_sequence(clips, batch_first=True), [len(clip) for clip in clips])
