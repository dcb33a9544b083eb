"""Average a run's checkpoints and score the result: python recipes/translation/average.py run=RUN merge=last"""

import sys
from functools import partial
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from frostline.recipes.common.entry import run_command
from frostline.recipes.translation.recipe import RECIPE

command = partial(run_command, RECIPE, "average")

if __name__ == "__main__":
    sys.exit(command())
