"""Time Frostline against the usual tools: python tools/benchmark.py [JOB...] --out benchmark.json"""

import sys
from importlib.util import find_spec
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.recipes.common.cli.console import print_error


def command(argv: list[str] | None = None) -> int:
    if not find_spec("frostline.benchmarks"):
        print_error("The benchmarks are not installed with the package. Run python tools/benchmark.py in a checkout.")
        return 1
    from frostline.benchmarks.command import main

    return main(argv)


if __name__ == "__main__":
    sys.exit(command())
