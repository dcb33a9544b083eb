"""Fine-tune a speech recogniser: python recipes/asr/train.py +freeze=encoder"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from omegaconf import DictConfig

from frostline.recipes.asr.schema import AsrConfig
from frostline.recipes.common.entry import run_job
from frostline.recipes.common.launch import launch
from frostline.recipes.common.recipe import Inherited, RecipeTask


def build(config: AsrConfig, inherited: Inherited | None) -> RecipeTask:
    from frostline.recipes.asr.task import WhisperTask

    return WhisperTask(config, inherited)


def main(config: DictConfig) -> float:
    return run_job("asr", AsrConfig, config, build)


def command(argv: list[str] | None = None) -> int:
    return launch("asr", AsrConfig, main, argv)


if __name__ == "__main__":
    sys.exit(command())
