"""A task's declaration. docs/add-a-task.md shows a whole one."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .config.saved import SourceRun
from .data.corpus import Corpus
from .models.source import Source
from .schema import SPLITS, Config, RunKeys
from .scoring import Metric

if TYPE_CHECKING:
    from .models.base import Model
    from .task import Task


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
    #: Takes the model, the config and that input, and has stdout to itself.
    write: Callable[[Any, Any, Any], None]
    #: From a run's config and corpus, a file on which to try the job, if there is one.
    sample: Callable[[Any, Any], str | None] = lambda config, corpus: None


@dataclass(frozen=True)
class Recipe:
    """A task, from its three parts. Each is made from the job's config, an instance of ``schema``."""

    name: str
    #: The examples of the named splits. A job that needs none never calls it.
    data: Callable[[Any, Source, Collection[str]], Corpus[Any]]
    model: Callable[[Any, Source, Any], "Model[Any]"]
    metric: Callable[[Any, Any], Metric]
    schema: type[Config] = Config
    inference: Inference | None = None
    #: Group -> preset, for the jobs that train nothing.
    presets: Mapping[str, str] = field(default_factory=dict)

    def build(self, config: Any, inherited: SourceRun | None, splits: Collection[str] = SPLITS) -> "Task":
        """``inherited`` is the checkpoint that the weights will come from."""
        source = Source(config.model.name, inherited)
        if inherited and _had_no_test_split(inherited, config):
            splits = [split for split in splits if split != "test"]
        corpus = self.data(config, source, splits) if splits else Corpus()
        model = self.model(config, source, corpus)
        from .task import Task  # after the parts, so that a wrong path is reported without waiting for torch

        return Task(config, corpus, model, self.metric(config, corpus))


def _had_no_test_split(run: SourceRun, config: Config) -> bool:
    """Then one that is found beside its training data now may hold rows that it has trained on."""
    is_own_data = run.continued and config.data.test is None and config.data.train == run.config["data"]["train"]
    return bool(is_own_data and config.data.train and "test" not in run.notes.get("data", ["test"]))
