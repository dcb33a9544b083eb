"""Average a run's checkpoints and score the result: python recipes/asr/average.py run=RUN merge=last"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from omegaconf import DictConfig

from frostline.recipes.asr.recipe import build_task
from frostline.recipes.asr.schema import AsrAverageConfig
from frostline.recipes.common.entry import run_averaging
from frostline.recipes.common.launch import launch


def main(config: DictConfig) -> float:
    return run_averaging("asr", AsrAverageConfig, config, build_task)


def command(argv: list[str] | None = None) -> int:
    return launch("asr_average", AsrAverageConfig, main, argv)


if __name__ == "__main__":
    sys.exit(command())
