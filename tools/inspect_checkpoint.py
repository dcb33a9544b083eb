"""Show what a weight file holds: python tools/inspect_checkpoint.py PATH [--diff OTHER]"""

import argparse
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline import core
from frostline.core.errors import require_int, some
from frostline.core.loading.keymap import log_renames, map_keys, parse_rules
from frostline.core.selectors import NameTree
from frostline.core.storage import store
from frostline.core.storage.store import expanded
from frostline.core.storage.stored import FORMAT, Checkpoint
from frostline.recipes.common.cli.console import count, table
from frostline.tools.flags import WEIGHT_FILES, add_keymap_flags, renames, run_tool

if TYPE_CHECKING:
    from torch import Tensor

Tensors = Mapping[str, "Tensor"]


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Show the parts of a checkpoint or weight file. No pickled code runs.")
    parser.add_argument("path", help=WEIGHT_FILES)
    parser.add_argument("--diff", nargs="?", const=True, metavar="OTHER", help="show how far each part is from OTHER")
    parser.add_argument("other", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument(
        "--select", action="extend", nargs="+", default=[], metavar="SELECTOR", help="only these tensors"
    )
    parser.add_argument(
        "--depth", type=int, metavar="N", help="one row for each path of N segments; 99 lists every tensor"
    )
    add_keymap_flags(parser)
    flags = parser.parse_intermixed_args(argv)
    if (flags.diff is True) != (flags.other is not None):
        parser.error("a comparison is written: PATH --diff OTHER")
    return run_tool(_inspect, flags)


def _inspect(flags: argparse.Namespace) -> None:
    if flags.depth is not None:
        require_int("--depth", flags.depth, 1)
    tensors = core.read_weights(flags.path)
    stored = _describe(expanded(flags.path))
    tree = NameTree(tensors, stored.parts if stored else None)
    # A tie counts once, under its first name.
    unique: dict[object, str] = {}
    for name in tree.select(flags.select) if flags.select else tree.names:
        tensor = tensors[name]
        unique.setdefault((tensor.data_ptr(), tensor.shape, tensor.stride()) if tensor.numel() else name, name)
    other = _read_other(flags, tensors)
    frozen = set(stored.frozen if stored else ())

    rows = [["part", "tensors", "size", "dtype", *(["frozen"] if stored else []), *(_DIFF_COLUMNS if other else [])]]
    for part, names in [*_split(list(unique.values()), tree, flags.depth).items(), ("total", [*unique.values()])]:
        dtypes = ",".join(sorted({str(tensors[name].dtype).removeprefix("torch.") for name in names}))
        row = [part, str(len(names)), count(sum(tensors[name].numel() for name in names)), dtypes]
        held = sum(name in frozen for name in names)
        row += ["all" if held == len(names) else f"{held} of {len(names)}" if held else "no"] if stored else []
        rows.append(row + (_distance(names, tensors, other) if other else []))
    print(table(rows, right=[1, 2]))
    for alias, name in stored.aliases.items() if stored else ():
        print(f"Tied: {name} = {alias}")
    if other:
        for label, names in [
            ("Only here", [name for name in unique.values() if name not in other]),
            ("Only in the other", [name for name in other if name not in tensors]),
            ("Another shape", [n for n in unique.values() if n in other and other[n].shape != tensors[n].shape]),
        ]:
            if names:
                print(f"{label} ({len(names)}): {some(names)}")


def _describe(path: Path) -> Checkpoint | None:
    """Print the heading. Returns None for another toolkit's file."""
    found = store.find_final(path)
    if found is None:
        print(f"{path}: weights only, with no step or frozen set\n")
        return None
    stored = Checkpoint.open(found)
    stored.verify()
    optimizer = stored.optimizer
    optimizer_state = (
        f"{optimizer['class']} state for {len(optimizer['state'])} tensors" if optimizer else "no optimizer"
    )
    print(f"{found}: format {FORMAT}, step {stored.step}, {optimizer_state}, all files intact")
    if stored.average:
        print(f"Running average: {stored.average['kind']}, {stored.average['updates']} updates")
    for source in stored.inputs:
        print(f"Merged from {source['path']}, weight {source['weight']:.4g}")
    print()
    return stored


def _read_other(flags: argparse.Namespace, tensors: Tensors) -> Tensors:
    if flags.diff is None:
        if renames(flags):
            raise core.InputError("--rename and --keymap act on the file after --diff. Give one, or leave them out.")
        return {}
    other = core.read_weights(flags.other or flags.diff)
    rules = parse_rules(renames(flags))
    mapping = map_keys(other, tensors, rules)
    log_renames(mapping, rules)
    return {to.key: other[key] for key, to in mapping.items()}


def _split(names: Sequence[str], tree: NameTree, depth: int | None) -> dict[str, list[str]]:
    """By declared part, or else by the first segment at which the names differ."""
    automatic = next((n for n in range(1, 9) if len({tuple(name.split(".")[:n]) for name in names}) > 1), 1)
    split: dict[str, list[str]] = {}
    for name in names:
        stem = ".".join(name.split(".")[: depth or automatic])
        split.setdefault((None if depth else tree.part_of(name)) or stem, []).append(name)
    return split


_DIFF_COLUMNS = ["changed", "relative L2", "max abs"]


def _distance(names: Sequence[str], tensors: Tensors, other: Tensors) -> list[str]:
    shared = [name for name in names if name in other and other[name].shape == tensors[name].shape]
    changed = 0
    moved = 0.0
    size = 0.0
    largest = 0.0
    for name in shared:
        here, there = (t[name] if t[name].is_complex() else t[name].double() for t in (tensors, other))
        gap = (here - there).abs().masked_fill((here == there) | (here.isnan() & there.isnan()), 0)
        changed += bool(gap.any())
        # Counters would swamp the distance of the weights.
        if gap.numel() and (tensors[name].is_floating_point() or tensors[name].is_complex()):
            moved = moved + float(gap.square().sum())
            size = size + float(there.abs().square().sum())
            largest = max(largest, float(gap.max()))
    if not changed:
        return ["identical" if shared else "-", "0" if shared else "-", "0" if shared else "-"]
    return [f"{changed} of {len(shared)}", f"{math.sqrt(moved / size):.3g}" if size else "-", f"{largest:.3g}"]


if __name__ == "__main__":
    sys.exit(command())
