"""What a task's folder gives the shared jobs. docs/add-a-task.md shows the least that works."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ...core.storage.store import Stored
from ...core.training.task import Prediction, Task

if TYPE_CHECKING:
    from .models.prefix import EncoderCache


@dataclass(frozen=True)
class Inherited:
    """The checkpoint of one of our runs that a job resumes or starts from, with that run's config."""

    checkpoint: Stored
    config: Mapping[str, Any]
    #: False for ``init``, which takes only the weights.
    continued: bool


@dataclass(frozen=True)
class Published:
    """A model in the layout of transformers."""

    #: Everything but the weights, by file name.
    files: Mapping[str, bytes]
    #: The model card's metadata, and Python that uses the model in ``FOLDER``.
    card: Mapping[str, Any]
    usage: str


class RecipeTask(Task[Any], Protocol):
    """A core Task whose model is built but not yet loaded, and whose data has been checked.

    A task that inherits from this must add only ``counts`` and ``fingerprint`` to the core Task.
    """

    # Read-only in the core Task. Here they are attributes, for a task to set.
    model: Any = None
    metric: str = ""
    higher_is_better: bool = False
    #: Tensors that play no part: published weights may lack them, or have them though the model does not.
    optional: Sequence[str] = ()
    #: Selectors of the layers whose stored weights belong to another tokenizer.
    outdated: Sequence[str] = ()
    cache: "EncoderCache | None" = None

    def counts(self) -> dict[str, dict[str, int]]:
        """Split -> {"used", "skipped"}."""

    def fingerprint(self, split: str) -> str:
        """Changes with the split's examples, but not with where they are stored."""

    def describe(self) -> list[str]:
        """Lines about the model and the data, for the plan."""
        return []

    def files(self) -> dict[str, bytes]:
        """What a checkpoint needs besides weights to rebuild the model."""
        return {}

    def pretrained_weights(self) -> Path | None:
        """The model's published weights, fetched if need be. None for a model that starts random."""
        return None

    def calibrate(self) -> None:
        """Settle whatever depends on the loaded weights."""
        return

    def blend_with(self, start: Mapping[str, Any] | None) -> None:
        """Adapt the config to a blend with the starting weights. ``start`` is their run's config, if any."""
        return

    def as_given(self) -> AbstractContextManager[None]:
        """Run the starting weights as they are meant to be run, for the ``before`` scores."""
        return nullcontext()

    def scoring_key(self, split: str) -> object:
        """All that decides the split's scores besides weights and precision. None: never reuse them."""
        return None

    def annotations(self) -> dict[str, Any]:
        """More keys for results.json."""
        return {}

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        """Further scores, for evaluate.py."""
        return {}

    def trial(self) -> tuple[str, str, str] | None:
        """The script, the key and a file with which to try the trained model."""
        return None

    def publish(self) -> Published | None:
        """None for a model that only Frostline runs."""
        return None

    def run_as_published(self) -> str | None:
        """From here on, run as other programs will. Returns how that differs from before, if it does."""
        return None


TaskT = TypeVar("TaskT", bound=RecipeTask)
#: Takes the config, the checkpoint that the weights come from, and the splits that the job needs.
Build = Callable[[Any, Inherited | None, Collection[str]], TaskT]
BuildTask = Build[RecipeTask]
