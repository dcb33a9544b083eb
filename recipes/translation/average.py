"""Average a run's checkpoints and score the result: python recipes/translation/average.py run=RUN merge=last"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from omegaconf import DictConfig

from frostline.recipes.common.entry import run_averaging
from frostline.recipes.common.launch import launch
from frostline.recipes.translation.recipe import build_task
from frostline.recipes.translation.schema import TranslationAverageConfig


def main(config: DictConfig) -> float:
    return run_averaging("translation", TranslationAverageConfig, config, build_task)


def command(argv: list[str] | None = None) -> int:
    return launch("translation_average", TranslationAverageConfig, main, argv)


if __name__ == "__main__":
    sys.exit(command())
