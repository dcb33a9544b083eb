"""Score a translation model: python recipes/translation/evaluate.py run=RUN 'data.test=[test.en,test.de]'"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from omegaconf import DictConfig

from frostline.recipes.common.entry import run_evaluation
from frostline.recipes.common.launch import launch
from frostline.recipes.translation.recipe import build_task
from frostline.recipes.translation.schema import TranslationEvaluateConfig


def main(config: DictConfig) -> float:
    return run_evaluation("translation", TranslationEvaluateConfig, config, build_task)


def command(argv: list[str] | None = None) -> int:
    return launch("translation_evaluate", TranslationEvaluateConfig, main, argv)


if __name__ == "__main__":
    sys.exit(command())
