"""All that the loop knows about a task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from torch import Tensor, nn

Batch = TypeVar("Batch")
Item = TypeVar("Item")
Prediction = Mapping[str, Any]


@dataclass(frozen=True)
class Shard:
    """One rank's share of the work."""

    rank: int = 0
    size: int = 1

    def take(self, batches: Sequence[Item], position: int = 0) -> Sequence[Item]:
        """This rank's share of an epoch's batches, after the first ``position`` of them."""
        return batches[position + self.rank :: self.size]


class Task(Protocol[Batch]):
    """A model, its data and its scores. The splits are "train", "valid" and any that you evaluate."""

    @property
    def model(self) -> "nn.Module": ...

    @property
    def metric(self) -> str:
        """The key of ``scores`` that ranks checkpoints."""

    @property
    def higher_is_better(self) -> bool: ...

    def batch_count(self, split: str) -> int:
        """Batches in one epoch, over all ranks. 0 for a split that does not exist."""

    def batches(self, split: str, shard: Shard, epoch: int, position: int) -> Iterable[Batch]:
        """``shard.take(the epoch's batches, position)``. Their order may depend only on the epoch."""

    def example_ids(self, batch: Batch) -> Sequence[str]: ...

    def loss(self, batch: Batch) -> "tuple[Tensor, int]":
        """The summed loss, and the count (of tokens, say) that it is a sum over."""

    def score(self, batch: Batch) -> tuple[Mapping[str, float], Sequence[Prediction]]:
        """Totals that add up across batches and ranks, and any per-example predictions."""

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        """A split's scores from its summed totals."""
