"""What a task's folder gives the shared training job."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ...core.store import Stored
from ...core.task import Task


@dataclass(frozen=True)
class Inherited:
    """The checkpoint of one of our runs that a job resumes or starts from, with that run's config."""

    checkpoint: Stored
    config: Mapping[str, Any]
    #: False for ``init``, which takes only the weights.
    continued: bool


class RecipeTask(Task[Any], Protocol):
    """A core Task whose model is built but not yet loaded, and whose data has been checked."""

    @property
    def optional(self) -> Sequence[str]:
        """Tensors that published weights may lack, and that are then left as built."""

    @property
    def outdated(self) -> Sequence[str]:
        """Selectors of the layers whose stored weights belong to another tokenizer."""

    def blend_with(self, start: Mapping[str, Any] | None) -> None:
        """Adapt the config to a blend with the starting weights. ``start`` is their run's config, if any."""

    def pretrained_weights(self) -> Path | None:
        """The model's published weights, fetched if need be. None for a model that starts random."""

    def calibrate(self) -> None:
        """Settle whatever depends on the loaded weights."""

    def as_given(self) -> AbstractContextManager[None]:
        """Run the starting weights as they are meant to be run, for the ``before`` scores."""

    def describe(self) -> list[str]:
        """Lines about the model and the data, for the plan."""

    def counts(self) -> dict[str, dict[str, int]]:
        """Split -> {"used", "skipped"}."""

    def fingerprint(self, split: str) -> str:
        """Changes with the split's examples, but not with where they are stored."""

    def files(self) -> dict[str, bytes]:
        """What a checkpoint needs besides weights to rebuild the model."""


BuildTask = Callable[[Any, Inherited | None], RecipeTask]
