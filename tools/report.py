"""One HTML page about a run or a sweep: python tools/report.py RUN_OR_SWEEP --out report.html"""

import argparse
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.errors import InputError
from frostline.core.storage.store import expanded
from frostline.tools.flags import run_tool


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Write one self-contained HTML page. It needs no W&B account.")
    parser.add_argument("folders", nargs="+", type=Path, metavar="RUN_OR_SWEEP")
    parser.add_argument("--out", type=Path, default=Path("report.html"), help="default: report.html")
    return run_tool(_report, parser.parse_args(argv))


def _report(flags: argparse.Namespace) -> None:
    from frostline.tools.reporting.page import render

    out: Path = expanded(flags.out)
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must name an .html file, not {out}.")
    page = render([expanded(folder) for folder in flags.folders])
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page, "utf-8", errors="backslashreplace")
    print(out)


if __name__ == "__main__":
    sys.exit(command())
