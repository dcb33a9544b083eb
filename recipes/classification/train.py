"""Train a text classifier: python recipes/classification/train.py data.train=train.csv"""

import sys
from functools import partial
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from frostline.recipes.classification.recipe import RECIPE
from frostline.recipes.common.entry import run_command

command = partial(run_command, RECIPE, "train")

if __name__ == "__main__":
    sys.exit(command())
