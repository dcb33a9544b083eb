"""A task's model: how it collates examples, and its loss and predictions on a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ....core.loading.reader import open_weights
from ..data.batching import by_length
from ..data.corpus import Corpus, ExampleT
from .exports import Comparison, Format
from .prefix import FrozenPrefix, Store


@dataclass(frozen=True)
class Batch(Generic[ExampleT]):
    examples: Sequence[ExampleT]
    #: What ``Model.collate`` made of them, still on the CPU.
    inputs: Any


#: Loads one batch. The store holds the encoder's cached outputs, for which no features need be made.
Loader = Callable[[Store | None], Batch[Any]]


class Program(Protocol):
    """An export as another program runs it."""

    def predict(self, examples: Sequence[Any]) -> Iterator[Any]:
        """The hypothesis for each of a task's examples, as soon as it is known."""


@dataclass(frozen=True)
class Published:
    """A model in the layout of transformers."""

    #: Everything but the weights, by file name.
    files: Mapping[str, bytes]
    #: The model card's metadata, and Python that uses the model in ``FOLDER``.
    card: Mapping[str, Any]
    usage: str
    #: From the export's folder and its loaded model, how transformers runs it. Without this it goes unchecked.
    program: Callable[[Path, Any], Program] | None = None
    #: Further formats, by the name that ``--format`` takes.
    formats: Mapping[str, Format] = field(default_factory=dict)
    #: A further row of the check, from the task, the program, the examples and the run's predictions for them.
    compare: Callable[[Any, Any, Sequence[Any], Sequence[Any]], Comparison] | None = None
    #: A sentence for the model card on a limit of its use.
    caveat: str = ""


class Model(Generic[ExampleT]):
    """A subclass sets ``module``, and has ``collate``, ``loss`` and ``predict``. All else is optional.

    It only builds the module. The job loads its weights, freezes it and moves it.
    """

    #: A torch module. Its submodules are reached by name, which no annotation describes.
    module: Any
    #: The repeated blocks, for activation checkpointing, compiling and sharding.
    layers: Sequence[nn.Module] = ()
    #: The encoder cache.
    prefix: FrozenPrefix | None = None
    #: Selectors of a head that the starting weights lack, or have for another purpose. It starts random.
    new_layers: Sequence[str] = ()
    #: Selectors of a head that has more rows than in the starting weights. It trains whole beside an adapter.
    grown_layers: Sequence[str] = ()
    #: Selectors of the layers whose starting weights belong to another tokenizer.
    mismatched_layers: Sequence[str] = ()
    #: Tensors that play no part: published weights may lack them, or have them though the module does not.
    unused_tensors: Sequence[str] = ()
    #: Why ranks may not all call the ``layers`` alike, which sharding needs.
    why_unshardable: str | None = None

    def collate(self, examples: Sequence[ExampleT], seed: str | None) -> Any:
        """A batch's ``inputs``. Only training has a seed, from which any augmentation must follow."""
        raise NotImplementedError

    def loss(self, batch: Any) -> tuple[Tensor, int]:
        """The summed loss, and the count (of examples or tokens) that it is a sum over."""
        raise NotImplementedError

    def predict(self, batch: Any) -> Sequence[Any]:
        """For each example, a value like its target that JSON can hold."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return torch.device(next(self.module.parameters()).device)

    def length(self, example: ExampleT) -> float:
        """Examples of a like length share a batch."""
        return 1

    def loaders(self, corpus: Corpus[ExampleT], split: str, size: int, seed: str | None) -> Sequence[Loader]:
        """An epoch's batches of up to ``size`` examples. Their number must not depend on the seed's value."""

        def load(examples: Sequence[ExampleT], store: Store | None) -> Batch[ExampleT]:
            return Batch(examples, self.collate(examples, seed))

        examples = corpus.epoch(split, seed, self.length)
        batches = by_length([self.length(example) for example in examples], size, seed)
        return [partial(load, [examples[index] for index in indices]) for indices in batches]

    def largest_batch(self, corpus: Corpus[ExampleT], size: int) -> Batch[Any]:
        """The training batch that takes the most memory. Without a seed, batches go from long to short."""
        return self.loaders(corpus, "train", size, None)[0](None)

    def describe(self) -> list[str]:
        """Lines for the plan."""
        return []

    def files(self) -> dict[str, bytes]:
        """What a checkpoint needs besides weights to rebuild the model. ``Source.read`` gives them back."""
        return {}

    def publish(self) -> Published | None:
        """None for a model that only Frostline runs."""
        return None

    def pretrained_weights(self) -> Path | None:
        """The file or folder of its published weights, fetched if need be. None for a model that starts random."""
        return None

    def read_weights(self, path: Path) -> dict[str, Any]:
        """The starting weights in a file or a folder, before the key map. They are read when they are used."""
        return open_weights(path)

    def initialize_new_layers(self) -> None:
        """Called before the starting weights are loaded, for a module that was built ``standing_in``."""

    def hashed_settings(self, split: str) -> tuple[object, ...]:
        """The settings that go into the split's hash, since its batches or scores depend on them."""
        return ()

    def fields(self, example: ExampleT) -> dict[str, Any]:
        """What the model adds to the example's row of predictions."""
        return {}

    def with_config(self, config: Any, trained: bool = True) -> Self:
        """The same weights, run with the ``inference_keys`` of another config; or as before any training."""
        return self

    def start_training(self, optimizer: Optimizer) -> None:
        """Called once, when the weights are loaded and frozen."""
