"""Make a manifest from audio, with or without text: python recipes/asr/label.py audio=FILE_OR_FOLDER out=FILE.jsonl"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from frostline.recipes.asr.labelling.recipe import command

if __name__ == "__main__":
    sys.exit(command())
