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
    parser.add_argument(
        "a", type=Path, metavar="RUN_A", help="a run, an average, an evaluation, or a sweep for its winner"
    )
    parser.add_argument("b", type=Path, nargs="?", metavar="RUN_B", help="without it, RUN_A against its starting model")
    parser.add_argument("--split", help="test, valid, or a named set such as test/calls; default: test if there is one")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON; difference is b - a")
    return run_tool(_compare, parser.parse_args(argv))


def _compare(flags: argparse.Namespace) -> None:
    from frostline.recipes.common.run.ranking import winner_of
    from frostline.recipes.common.run.runs import read_run
    from frostline.tools.reporting.comparison import compare_runs, metric_of, usual_split

    runs = [read_run(str(path), winner_of(expanded(path))) for path in (flags.a, flags.b) if path]
    split = flags.split or usual_split(runs[0])
    a, b = runs if flags.b else (runs[0].plain if "merge" in runs[0].results else runs[0].before, runs[0])
    found = compare_runs(a, b, split, metric_of(b), (a.name, b.name))
    print(json.dumps(found.to_json()) if flags.json else found.in_words())


if __name__ == "__main__":
    sys.exit(command())
