"""Train a speech recogniser: python recipes/asr/train.py +freeze=encoder"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from omegaconf import DictConfig

from frostline.recipes.asr.recipe import build_task
from frostline.recipes.asr.schema import AsrConfig
from frostline.recipes.common.entry import run_training
from frostline.recipes.common.launch import launch


def main(config: DictConfig) -> float:
    return run_training("asr", AsrConfig, config, build_task)


def command(argv: list[str] | None = None) -> int:
    return launch("asr", AsrConfig, main, argv)


if __name__ == "__main__":
    sys.exit(command())
