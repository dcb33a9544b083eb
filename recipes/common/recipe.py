"""What a task's folder gives the shared jobs. docs/add-a-task.md shows the least that works."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from ...core.training.task import Prediction, Task
from .config.saved import Inherited
from .schema import Config, RunKeys
from .scoring import Measure

if TYPE_CHECKING:
    from .models.prefix import FrozenPrefix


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
    #: Selectors of a head that the starting weights lack, or have for another purpose. It starts random.
    new_layers: Sequence[str] = ()
    #: Why ranks may not all call the ``layers`` alike, which sharding needs.
    irregular: str | None = None
    #: The repeated blocks, for activation checkpointing, compiling and sharding.
    layers: Sequence[Any] = ()
    prefix: "FrozenPrefix | None" = None

    def counts(self) -> dict[str, dict[str, int]]:
        """Split -> {"used", "skipped"}."""

    def fingerprint(self, split: str) -> str:
        """Changes with the split's examples, but not with where they are stored."""

    def content(self, split: str) -> str:
        """A digest of what the examples only point to, such as audio."""
        return ""

    def scores_of(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        """For the part of a split whose predictions have one "set"."""
        return {}

    def measure(self) -> Measure | None:
        """The metric from predictions, for intervals and comparisons. None if they do not determine it."""
        return None

    def describe(self) -> list[str]:
        """Lines about the model and the data, for the plan."""
        return []

    def files(self) -> dict[str, bytes]:
        """What a checkpoint needs besides weights to rebuild the model."""
        return {}

    def pretrained_weights(self) -> Path | None:
        """The model's published weights, fetched if need be. None for a model that starts random."""
        return None

    def under(self, config: Any, trained: bool = True) -> Self:
        """The same model and data, run with the ``inference_keys`` of another config; or as before any training."""
        return self

    def attach(self, optimizer: Any) -> None:
        """Called once, before training."""
        return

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


#: Takes the config, the checkpoint that the weights come from, and the splits that the job needs.
BuildTask = Callable[[Any, Inherited | None, Collection[str]], RecipeTask]


@dataclass(frozen=True)
class Inference:
    """The job that puts a trained model to use, such as transcribing."""

    name: str
    #: A dataclass of the keys that name its input, and how they are written.
    keys: type[RunKeys]
    usage: str
    #: What it does, in one line; then examples for its --help.
    help: str
    #: From the config, the checked input. The model is loaded only after it.
    read: Callable[[Any], Any]
    #: Takes the task, the config and that input, and has stdout to itself.
    write: Callable[[Any, Any, Any], None]


@dataclass(frozen=True)
class Recipe:
    """A task, declared once: as ``RECIPE`` in recipes/NAME/recipe.py. It trains with conf/NAME.yaml."""

    name: str
    schema: type[Config]
    build: BuildTask
    inference: Inference | None = None
    #: Group -> preset, for the jobs that train nothing.
    presets: Mapping[str, str] = field(default_factory=dict)
