"""Train a translation model: python recipes/translation/train.py"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from omegaconf import DictConfig

from frostline.recipes.common.entry import run_training
from frostline.recipes.common.launch import launch
from frostline.recipes.translation.recipe import build_task
from frostline.recipes.translation.schema import TranslationConfig


def main(config: DictConfig) -> float:
    return run_training("translation", TranslationConfig, config, build_task)


def command(argv: list[str] | None = None) -> int:
    return launch("translation", TranslationConfig, main, argv)


if __name__ == "__main__":
    sys.exit(command())
