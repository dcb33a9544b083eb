"""A corpus, a model and a metric, joined into the Task that the core trains and scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from torch import Tensor

from ...core.training.task import Prediction, Shard
from .data.batching import prefetch
from .data.corpus import Corpus, without_garbage_collection
from .data.digests import digest_of
from .models.base import Batch, Loader, Model
from .models.prefix import Inputs, Store
from .scoring import Metric


@dataclass(frozen=True)
class Task:
    config: Any
    corpus: Corpus[Any]
    network: Model[Any]
    scorer: Metric
    #: By split. Counting takes the plan of a whole epoch.
    _batch_counts: dict[str, int] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def model(self) -> Any:
        return self.network.module

    @property
    def metric(self) -> str:
        return self.scorer.name

    @property
    def higher_is_better(self) -> bool:
        return self.scorer.higher_is_better

    def loaders(self, split: str, epoch: int = 0) -> Sequence[Loader]:
        seed = f"{self.config.seed}/{epoch}" if split == "train" else None
        with without_garbage_collection():
            return self.network.loaders(self.corpus, split, self.config.data.batch_size, seed)

    def batch_count(self, split: str) -> int:
        if split not in self._batch_counts:
            self._batch_counts[split] = len(self.loaders(split)) if split in self.corpus.splits else 0
        return self._batch_counts[split]

    def batches(self, split: str, shard: Shard, epoch: int, position: int) -> Iterator[Batch[Any]]:
        prefix = self.network.prefix
        loaders = shard.take(self.loaders(split, epoch), position)
        work = [partial(_beside_its_states, load, prefix.latest if prefix else None) for load in loaders]
        return map(_with_states, loaders, prefetch(work, self.config.data.workers, self.network.device.type == "cuda"))

    def example_ids(self, batch: Batch[Any]) -> list[str]:
        return [example.id for example in batch.examples]

    def loss(self, batch: Batch[Any]) -> tuple[Tensor, int]:
        return self.network.loss(batch)

    def score(self, batch: Batch[Any]) -> tuple[Mapping[str, float], list[Prediction]]:
        pairs = zip(batch.examples, self.network.predict(batch), strict=True)
        rows = [self.row(example, hypothesis) for example, hypothesis in pairs]
        return self.scorer.totals(rows), rows

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return self.scorer.scores(totals)

    def row(self, example: Any, hypothesis: Any) -> Prediction:
        """A line of predictions/SPLIT.jsonl."""
        row = {"id": example.id, "reference": example.target, "hypothesis": hypothesis}
        return row | self.network.fields(example) | self.corpus.fields(example)

    def split_hash(self, split: str) -> str:
        """What a run stores to know the split again: its examples, and after a "+" what they point to."""
        own = self.corpus.fingerprint(split)
        if settings := self.network.hashed_settings(split):
            own = digest_of(own, *settings)[:16]
        return "+".join(filter(None, [own, self.corpus.content(split)]))

    def describe(self) -> list[str]:
        return [*self.network.describe(), *self.corpus.describe()]

    def with_config(self, config: Any, trained: bool = True) -> Self:
        return replace(self, config=config, network=self.network.with_config(config, trained))


def _beside_its_states(load: Loader, store: Store | None) -> tuple[Batch[Any], Any]:
    """The outputs that the cache had for a batch are most of its bytes. In a tuple, a DataLoader can pin them."""
    batch = load(store)
    return batch, batch.inputs.found if isinstance(batch.inputs, Inputs) else None


def _with_states(load: Loader, loaded: tuple[Batch[Any], Any]) -> Batch[Any]:
    batch, found = loaded
    if found is not None:
        batch.inputs.found = found
        batch.inputs.fall_back_on(lambda: load(None).inputs)
    return batch
