"""Check a corpus before training on it: python tools/check_data.py PATH [TARGET_PATH] [--rows]"""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.errors import InputError
from frostline.core.storage.store import expanded
from frostline.recipes.common.cli.console import write_utf8
from frostline.recipes.common.data.corpus import Reading
from frostline.recipes.common.data.datasets import find_dataset
from frostline.recipes.common.data.kind import DataKind
from frostline.recipes.common.data.tables import UnknownColumnsError
from frostline.recipes.common.run.folder import json_line
from frostline.recipes.common.schema import SPLITS
from frostline.tools.catalogue import DATA_KINDS
from frostline.tools.flags import run_tool

_COLUMNS_ADVICE = "Name the columns; without a header, by their numbers from 1. In training they are data.columns."


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Describe a corpus and list its bad rows. Exits 1 if it has any.")
    parser.add_argument("path", metavar="PATH", help="a corpus, as data.train takes it")
    parser.add_argument("--rows", action="store_true", help="print the usable examples as JSON, and the rest to stderr")
    parser.add_argument(
        "--columns", action="extend", nargs="+", default=[], metavar="ROLE=NAME", help="as data.columns"
    )
    parser.add_argument("--split", choices=SPLITS, help="of a Hugging Face dataset; default: its only one, or train")
    for kind in DATA_KINDS:
        kind.add_flags(parser)
    return run_tool(_check, parser.parse_args(argv))


def _check(flags: argparse.Namespace) -> None:
    from frostline.tools.data_summary import summary

    if not all("=" in item for item in flags.columns):
        raise InputError(f"--columns takes ROLE=NAME, as in text=Words; not {' '.join(flags.columns)!r}.")
    named = (item.split("=", 1) for item in flags.columns)
    flags.columns = {role: None if name in ("", "null") else name for role, name in named}
    first, *others = _files(flags.path if "://" in flags.path else str(expanded(flags.path)), flags.split)
    try:
        reading, kind = _read(Path(first), flags)
        for shard in others:
            reading.extend(kind.read(Path(shard), flags))
    except InputError as error:
        raise InputError(_as_flags(str(error))) from None
    if flags.rows:
        write_utf8()
        sys.stdout.writelines(json_line(kind.row(example)) for example in reading.examples)
    for line in summary(kind, reading):
        print(line, file=sys.stderr if flags.rows else sys.stdout)
    if not reading.examples:
        rows = [*reading.faults, *reading.dropped]
        fault = f"has no usable row. The first: {rows[0]}\n{reading.advice}" if rows else "has no rows."
        raise InputError(_as_flags(f"{flags.path} {fault}"))
    if reading.faults:
        count = len(reading.faults)
        way_out = f"Fix them, or train with data.skip_bad=true. {_as_flags(reading.advice)}"
        raise InputError(f"Rows that cannot be used: {count}. The first: {reading.faults[0]}\n{way_out}")


def _files(source: str, split: str | None) -> list[str]:
    if not (dataset := find_dataset(source)):
        return [source]
    return dataset.files(split or (dataset.splits[0] if len(dataset.splits) == 1 else "train"))


def _read(path: Path, flags: argparse.Namespace) -> tuple[Reading[Any], DataKind]:
    """As the last kind that the flags call for, or else as the first that knows the file's columns."""
    if meant := [kind for kind in DATA_KINDS if kind.is_meant(path, flags)]:
        return meant[-1].read(path, flags), meant[-1]
    faults = []
    for kind in DATA_KINDS:
        try:
            return kind.read(path, flags), kind
        except UnknownColumnsError as error:
            faults.append(str(error).partition("\n")[0])
    raise InputError("\n".join([faults[0], _COLUMNS_ADVICE, *(f"  {kind.columns}" for kind in DATA_KINDS)]))


def _as_flags(message: str) -> str:
    """The readers name the keys of training. This tool has a flag for each."""
    message = re.sub(
        r"'data\.columns=\{([\w:,]+)\}'",
        lambda found: f"--columns {found[1].replace(':', '=').replace(',', ' ')} (in training, {found[0]})",
        message,
    )
    for key, flag in (pair for kind in DATA_KINDS for pair in kind.flags.items()):
        message = message.replace(f"{key}=FOLDER", key).replace(key, f"{flag} (in training, {key})")
    return message


if __name__ == "__main__":
    sys.exit(command())
