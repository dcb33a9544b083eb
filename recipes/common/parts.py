"""A task put together from a corpus, a batcher and a scorer. Its targets may be of any kind."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol

import torch

from ...core.training.task import Prediction, Shard
from .data.batching import by_length, prefetch
from .data.corpus import Corpus, ExampleT, set_of
from .models.prefix import Store, digest_of
from .recipe import RecipeTask
from .scoring import Measure, Row, spread


@dataclass(frozen=True)
class Batch(Generic[ExampleT]):
    examples: Sequence[ExampleT]
    inputs: Any


#: Loads one batch, on any thread. The store holds what the frozen prefix has made of earlier ones.
Loader = Callable[[Store | None], Batch[Any]]


class Batcher(Protocol):
    def plan(self, split: str, seed: str | None) -> Sequence[Loader]:
        """An epoch's batches. Only training has a seed, and their number must not depend on its value."""


@dataclass(frozen=True)
class LengthBatcher(Generic[ExampleT]):
    """Batches of ``size`` examples of a like length. ``inputs`` makes the model's input from some."""

    corpus: Corpus[ExampleT]
    size: int
    length: Callable[[ExampleT], float]
    inputs: Callable[[Sequence[ExampleT], Store | None], Any]

    def plan(self, split: str, seed: str | None) -> list[Loader]:
        examples = self.corpus.epoch(split, seed, self.length)
        batches = by_length([self.length(example) for example in examples], self.size, seed)
        return [partial(self._load, [examples[place] for place in places]) for places in batches]

    def _load(self, examples: Sequence[ExampleT], store: Store | None) -> Batch[ExampleT]:
        return Batch(examples, self.inputs(examples, store))


class Scorer(Protocol):
    def totals(self, references: Sequence[Any], hypotheses: Sequence[Any]) -> Mapping[str, float]:
        """Sums that add up over batches."""

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]: ...


class AssembledTask(RecipeTask, Generic[ExampleT]):
    """A task sets these four, with ``model`` and ``metric``, and adds ``loss`` and ``predict``."""

    config: Any
    corpus: Corpus[ExampleT]
    batcher: Batcher
    scorer: Scorer

    @abstractmethod
    def predict(self, batch: Any) -> Sequence[Any]:
        """For each example in one of the batcher's batches, a value like its target."""

    @property
    def device(self) -> torch.device:
        return torch.device(next(self.model.parameters()).device)

    def batch_count(self, split: str) -> int:
        return len(self._plan(split, 0)) if split in self.corpus.splits else 0

    def batches(self, split: str, shard: Shard, epoch: int, position: int) -> Iterator[Batch[ExampleT]]:
        loaders = shard.take(self._plan(split, epoch), position)
        work = (partial(load, self.prefix.latest if self.prefix else None) for load in loaders)
        return prefetch(work, self.config.data.workers, self.device.type == "cuda")

    def example_ids(self, batch: Batch[ExampleT]) -> list[str]:
        return [example.id for example in batch.examples]

    def score(self, batch: Batch[ExampleT]) -> tuple[Mapping[str, float], list[Prediction]]:
        pairs = zip(batch.examples, self.predict(batch), strict=True)
        rows = [self.row(example, hypothesis) for example, hypothesis in pairs]
        return self.totals(rows), rows

    def row(self, example: ExampleT, hypothesis: Any) -> Prediction:
        named = {"set": name} if (name := set_of(example)) else {}
        return {"id": example.id, "reference": example.target, "hypothesis": hypothesis, **named}

    def totals(self, rows: Sequence[Row]) -> Mapping[str, float]:
        return self.scorer.totals([row["reference"] for row in rows], [row["hypothesis"] for row in rows])

    def scores_of(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        return self.scorer.scores(self.totals(predictions))

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return self.scorer.scores(totals)

    def counts(self) -> dict[str, dict[str, int]]:
        return self.corpus.counts()

    def fingerprint(self, split: str) -> str:
        return self.corpus.fingerprint(split)

    def measure(self) -> Measure:
        return Measure(self.totals, lambda totals: self.scorer.scores(totals)[self.metric])

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        if not predictions:
            return {}
        found = spread(self.measure(), predictions)
        return {f"{self.metric}_{end}": found[end] for end in ("low", "high")}

    def naming(self, split: str) -> str:
        """For a ``scoring_key``: all of the split that its predictions repeat."""
        return digest_of([self.row(example, "") for example in self.corpus.splits[split]])

    def describe(self) -> list[str]:
        sizes = ", ".join(f"{split} {len(examples)}" for split, examples in self.corpus.splits.items())
        data = [f"Data:  {sizes} examples", *self.corpus.describe_mixture()] if sizes else []
        return [*([f"Model: {name}"] if (name := self.config.model.name) else []), *data]

    def _plan(self, split: str, epoch: int) -> Sequence[Loader]:
        return self.batcher.plan(split, f"{self.config.seed}/{epoch}" if split == "train" else None)
