"""The classification recipe. The task's imports wait until it is built, so that ``--help`` answers at once."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..common.data.corpus import Corpus
from ..common.data.lines import read_input
from ..common.data.revisions import at_stored_commits
from ..common.data.sources import check_paths
from ..common.models.source import Source
from ..common.recipe import Inference, Recipe
from ..common.schema import Config, RunKeys
from ..common.scoring import Accuracy

if TYPE_CHECKING:
    from .model import Classifier


@dataclass
class PredictKeys(RunKeys):
    input: str | None = None


def load_data(config: Config, source: Source, splits: Collection[str]) -> Corpus[Any]:
    check_paths(config.data, splits)
    from .corpus import load_texts
    from .head import known_labels

    return load_texts(at_stored_commits(config.data, source.run), splits, known_labels(config, source, splits))


def build_model(config: Config, source: Source, corpus: Corpus[Any]) -> "Classifier":
    from .model import Classifier

    return Classifier(config, source, corpus)


def predict_all(model: "Classifier", config: Any, lines: list[str]) -> None:
    model.warn_of_unread((f"{config.input}:{number}", line) for number, line in enumerate(lines, 1))
    for start in range(0, len(lines), config.data.batch_size):
        texts = lines[start : start + config.data.batch_size]
        for text, (label, probability) in zip(texts, model.classify(texts), strict=True):
            print(f"{label}\t{probability:.4f}" if text.strip() else "")


_HELP = """Label a file. Each line of it gives one line: the label, a tab, and its probability.

Usage: python recipes/classification/predict.py run=RUN input=FILE      (installed: frostline predict ...)
"""
_PREDICT = Inference("predict", PredictKeys, "input=FILE", _HELP, read_input, predict_all)
RECIPE = Recipe(
    "classification", load_data, build_model, lambda config, corpus: Accuracy(), Config, _PREDICT, {"model": "minilm"}
)
