"""Write any weight file as safetensors: python tools/convert_checkpoint.py PATH --out model.safetensors"""

import argparse
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline import core
from frostline.core.errors import located, some
from frostline.core.loading.keymap import log_renames, map_keys, parse_rules
from frostline.core.selectors import NameTree
from frostline.core.storage.atomic import replacing
from frostline.core.storage.store import expanded
from frostline.core.storage.stored import Checkpoint
from frostline.tools.flags import WEIGHT_FILES, add_keymap_flags, refuse_existing, renames, run_tool


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Write weights as safetensors, under mapped names. No pickled code runs."
    )
    parser.add_argument("path", help=WEIGHT_FILES)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.safetensors")
    add_keymap_flags(parser)
    parser.add_argument(
        "--skip", action="extend", nargs="+", default=[], metavar="SELECTOR", help="leave these keys out"
    )
    parser.add_argument("--like", metavar="WEIGHTS", help="rename only toward the names in this weight file")
    parser.add_argument("--force", action="store_true", help="replace an existing output file")
    return run_tool(_convert, parser.parse_args(argv))


def _convert(flags: argparse.Namespace) -> None:
    from frostline.core.storage import store
    from frostline.core.storage.writing import write_safetensors

    out: Path = expanded(flags.out)
    if out.suffix != ".safetensors":
        raise core.InputError(f"--out must name a .safetensors file, not {out}.")
    refuse_existing(out, flags.force)
    rules = parse_rules(renames(flags))
    tensors = core.read_weights(flags.path)
    found = store.find_final(expanded(flags.path))
    with located("--skip"):
        skipped = set(NameTree(tensors, Checkpoint.open(found).parts if found else None).select(flags.skip))
    targets = None if flags.like is None else core.read_weights(flags.like).keys()
    mapping = map_keys([key for key in tensors if key not in skipped], targets, rules, cautious=found is not None)
    if not mapping:
        raise core.InputError("--skip leaves nothing to write.")
    if targets is not None and (stray := [key for key, to in mapping.items() if to.key not in targets]):
        raise core.InputError(f"{flags.like} has no place for {some(stray)}. Use --rename or --skip.")
    log_renames(mapping, rules)
    store.check_outside(out)
    with replacing(out) as draft:
        write_safetensors(draft, {to.key: tensors[key] for key, to in mapping.items()})
    renamed = sum(bool(to.rules) for to in mapping.values())
    print(f"{out}: {len(mapping)} tensors, {renamed} renamed, {len(skipped)} skipped")


if __name__ == "__main__":
    sys.exit(command())
