"""A task put together from a corpus, a batcher and a scorer. Its targets may be of any kind."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol

import numpy as np
import torch

from ...core.training.task import Prediction, Shard
from .data.batching import prefetch
from .data.corpus import Corpus, ExampleT
from .models.prefix import Store
from .recipe import RecipeTask

RESAMPLES = 1000


@dataclass(frozen=True)
class Batch(Generic[ExampleT]):
    examples: Sequence[ExampleT]
    inputs: Any


#: Loads one batch, on any thread. The store holds what the frozen prefix has made of earlier ones.
Loader = Callable[[Store | None], Batch[Any]]


class Batcher(Protocol):
    def plan(self, split: str, seed: str | None) -> Sequence[Loader]:
        """An epoch's batches. Only training has a seed, and their number must not depend on its value."""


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
        hypotheses = self.predict(batch)
        totals = self.scorer.totals([example.target for example in batch.examples], hypotheses)
        pairs = zip(batch.examples, hypotheses, strict=True)
        return totals, [{"id": one.id, "reference": one.target, "hypothesis": given} for one, given in pairs]

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return self.scorer.scores(totals)

    def counts(self) -> dict[str, dict[str, int]]:
        return self.corpus.counts()

    def fingerprint(self, split: str) -> str:
        return self.corpus.fingerprint(split)

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        """The metric's 95% bootstrap interval over examples."""
        ordered = sorted(predictions, key=lambda row: (str(row["reference"]), str(row["hypothesis"])))
        rows = [self.scorer.totals([row["reference"]], [row["hypothesis"]]) for row in ordered]
        table = np.array([list(row.values()) for row in rows], float)
        rng = np.random.default_rng(0)
        draws = (np.bincount(rng.integers(len(rows), size=len(rows)), minlength=len(rows)) for _ in range(RESAMPLES))
        values = [self.scores(dict(zip(rows[0], (draw @ table).tolist(), strict=True)))[self.metric] for draw in draws]
        low, high = np.percentile(values, [2.5, 97.5]).tolist()
        return {f"{self.metric}_low": low, f"{self.metric}_high": high}

    def _plan(self, split: str, epoch: int) -> Sequence[Loader]:
        return self.batcher.plan(split, f"{self.config.seed}/{epoch}" if split == "train" else None)
