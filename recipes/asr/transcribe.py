"""Transcribe recordings of any length: python recipes/asr/transcribe.py run=RUN audio=FILE_OR_FOLDER"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from omegaconf import DictConfig

from frostline.recipes.asr.recipe import build_task
from frostline.recipes.asr.schema import TranscribeConfig
from frostline.recipes.common.entry import run_inference
from frostline.recipes.common.launch import launch


def main(config: DictConfig) -> float:
    from frostline.recipes.asr.transcription import find_recordings, transcribe_all

    return run_inference("asr", TranscribeConfig, config, build_task, find_recordings, transcribe_all)


def command(argv: list[str] | None = None) -> int:
    return launch("asr_transcribe", TranscribeConfig, main, argv)


if __name__ == "__main__":
    sys.exit(command())
