"""Tell whether one run really beats another: python tools/compare.py RUN_A [RUN_B] [--split test] [--json]"""

import argparse
import json
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.storage.store import expanded
from frostline.tools.flags import run_tool


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="A paired bootstrap over the examples that both were scored on.")
    parser.add_argument("a", type=Path, metavar="RUN_A", help="a run, an average or an evaluation")
    parser.add_argument("b", type=Path, nargs="?", metavar="RUN_B", help="without it, RUN_A against its starting model")
    parser.add_argument("--split", help="test, valid, or a named set such as test/calls; default: test if there is one")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON; difference is b - a")
    return run_tool(_compare, parser.parse_args(argv))


def _compare(flags: argparse.Namespace) -> None:
    from frostline.tools.reporting.comparison import compare_sides, open_sides

    a, b = open_sides(expanded(flags.a), flags.b and expanded(flags.b), flags.split)
    found = compare_sides(a, b)
    print(json.dumps(found.to_json()) if flags.json else found.in_words())


if __name__ == "__main__":
    sys.exit(command())
