"""Average weight files: python tools/average_checkpoints.py A B C --out OUT"""

import argparse
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline import core
from frostline.core.storage.store import expanded
from frostline.tools.flags import WEIGHT_FILES, add_keymap_flags, refuse_existing, renames, run_tool


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Write the mean of checkpoints or weight files. No pickled code runs.")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=f"oldest first; each {WEIGHT_FILES}")
    parser.add_argument("--out", required=True, type=Path, help="a checkpoint folder, or a .safetensors file")
    parser.add_argument("--weights", nargs="+", type=float, metavar="W", help="one for each input; they are normalised")
    add_keymap_flags(parser)
    parser.add_argument("--force", action="store_true", help="replace an earlier output")
    return run_tool(_average, parser.parse_args(argv))


def _average(flags: argparse.Namespace) -> None:
    refuse_existing(expanded(flags.out), flags.force)
    print(f"{core.merge(flags.inputs, flags.out, flags.weights, renames(flags))}: the mean of {len(flags.inputs)}")


if __name__ == "__main__":
    sys.exit(command())
