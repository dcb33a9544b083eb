"""The classification recipe. The task's imports wait until it is built, so that ``--help`` answers at once."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ..common.config.saved import Inherited
from ..common.data.lines import read_input
from ..common.data.sources import check_paths
from ..common.recipe import Inference, Recipe, RecipeTask
from ..common.schema import Config, RunKeys


@dataclass
class PredictKeys(RunKeys):
    input: str | None = None


def build_task(config: Config, inherited: Inherited | None, splits: Collection[str]) -> RecipeTask:
    check_paths(config.data, splits)
    from .task import Classifier

    return Classifier(config, inherited, splits)


def predict_all(task: Any, config: Any, lines: list[str]) -> None:
    task.encoder.warn_of_unread((f"{config.input}:{number}", line) for number, line in enumerate(lines, 1))
    for start in range(0, len(lines), config.data.batch_size):
        texts = lines[start : start + config.data.batch_size]
        for text, (label, probability) in zip(texts, task.classify(texts), strict=True):
            print(f"{label}\t{probability:.4f}" if text.strip() else "")


_HELP = """Label a file. Each line of it gives one line: the label, a tab, and its probability.

Usage: python recipes/classification/predict.py run=RUN input=FILE      (installed: frostline predict ...)
"""
_PREDICT = Inference("predict", PredictKeys, "input=FILE", _HELP, read_input, predict_all)
RECIPE = Recipe("classification", Config, build_task, _PREDICT, presets={"model": "minilm"})
