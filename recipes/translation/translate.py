"""Translate a file line by line: python recipes/translation/translate.py run=RUN input=FILE"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from omegaconf import DictConfig

from frostline.recipes.common.entry import run_inference
from frostline.recipes.common.launch import launch
from frostline.recipes.translation.recipe import build_task
from frostline.recipes.translation.schema import TranslateConfig
from frostline.recipes.translation.translating import read_input, translate_all


def main(config: DictConfig) -> float:
    return run_inference("translation", TranslateConfig, config, build_task, read_input, translate_all)


def command(argv: list[str] | None = None) -> int:
    return launch("translation_translate", TranslateConfig, main, argv)


if __name__ == "__main__":
    sys.exit(command())
