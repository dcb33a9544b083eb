"""What the tasks that write text share: a corpus, and hypotheses scored against its references."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch

from ...core.training.task import Prediction
from .data.corpus import Corpus, ExampleT
from .models.prefix import Inputs
from .recipe import RecipeTask

RESAMPLES = 1000


@dataclass(frozen=True)
class Batch(Generic[ExampleT]):
    examples: Sequence[ExampleT]
    inputs: Inputs[Any]


class TextTask(RecipeTask, Generic[ExampleT]):
    _corpus: Corpus[ExampleT]

    @abstractmethod
    def _write(self, batch: Batch[ExampleT]) -> list[str]: ...

    @abstractmethod
    def _totals(self, references: Sequence[str], hypotheses: Sequence[str]) -> Mapping[str, float]: ...

    @property
    def device(self) -> torch.device:
        return torch.device(next(self.model.parameters()).device)

    def example_ids(self, batch: Batch[ExampleT]) -> list[str]:
        return [example.id for example in batch.examples]

    def score(self, batch: Batch[ExampleT]) -> tuple[Mapping[str, float], list[Prediction]]:
        hypotheses = self._write(batch)
        return self._totals([example.text for example in batch.examples], hypotheses), [
            {"id": example.id, "reference": example.text, "hypothesis": hypothesis}
            for example, hypothesis in zip(batch.examples, hypotheses, strict=True)
        ]

    def counts(self) -> dict[str, dict[str, int]]:
        return self._corpus.counts()

    def fingerprint(self, split: str) -> str:
        return self._corpus.fingerprint(split)

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        """The metric's 95% bootstrap interval over examples."""
        ordered = sorted((row["reference"], row["hypothesis"]) for row in predictions)
        rows = [self._totals([reference], [hypothesis]) for reference, hypothesis in ordered]
        table, rng = np.array([list(row.values()) for row in rows], float), np.random.default_rng(0)
        draws = (np.bincount(rng.integers(len(rows), size=len(rows)), minlength=len(rows)) for _ in range(RESAMPLES))
        values = [self.scores(dict(zip(rows[0], (draw @ table).tolist(), strict=True)))[self.metric] for draw in draws]
        low, high = np.percentile(values, [2.5, 97.5]).tolist()
        return {f"{self.metric}_low": low, f"{self.metric}_high": high}
