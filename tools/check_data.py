"""Check a corpus before training on it: python tools/check_data.py PATH [TARGET_PATH] [--rows]"""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from contextlib import suppress

from frostline.core.errors import InputError
from frostline.core.storage.store import expanded
from frostline.recipes.common.cli.console import write_utf8
from frostline.recipes.common.data.corpus import Reading
from frostline.recipes.common.data.datasets import find_dataset
from frostline.recipes.common.run.folder import json_line
from frostline.recipes.common.schema import SPLITS
from frostline.tools.flags import run_tool

_COLUMNS_ADVICE = """Name the columns; without a header, by their numbers from 1. In training they are data.columns.
  Speech:          --columns audio=NAME text=NAME
  Classification:  --columns text=NAME label=NAME
  Parallel text:   --columns source=NAME target=NAME, or name two files"""


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Describe a corpus and list its bad rows. Exits 1 if it has any.")
    parser.add_argument("path", metavar="PATH", help="a manifest, a table, a folder, or the source text")
    parser.add_argument("target", type=Path, nargs="?", metavar="TARGET_PATH", help="the lines that translate PATH's")
    parser.add_argument(
        "--rows", action="store_true", help="print each usable example as JSON; the rest goes to stderr"
    )
    parser.add_argument(
        "--columns", action="extend", nargs="+", default=[], metavar="ROLE=NAME", help="as data.columns"
    )
    parser.add_argument("--split", choices=SPLITS, help="of a Hugging Face dataset; default: its only one, or train")
    parser.add_argument("--root", type=Path, metavar="FOLDER", help="where relative audio paths start")
    parser.add_argument(
        "--languages", nargs=2, default=[None, None], metavar=("SOURCE", "TARGET"), help="a table's columns"
    )
    parser.add_argument(
        "--max-seconds", type=float, default=30, metavar="S", help="default: 30, Whisper's; CTC takes 60"
    )
    return run_tool(_check, parser.parse_args(argv))


def _check(flags: argparse.Namespace) -> None:
    from frostline.tools import data_summary

    given = flags.path if "://" in flags.path else str(expanded(flags.path))
    first, *others = _files(given, flags.split)
    reading, kind = _read(Path(first), flags)
    for shard in others:
        reading.extend(_read(Path(shard), flags)[0])
    as_row, summary = data_summary.KINDS[kind]
    if flags.rows:
        write_utf8()
        sys.stdout.writelines(map(json_line, map(as_row, reading.examples)))
    lines = summary(reading)
    for line in lines:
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


def _read(path: Path, flags: argparse.Namespace) -> tuple[Reading[Any], str]:
    """The examples, and their kind."""
    from frostline.recipes.asr.formats.manifest import Limits, read_manifest
    from frostline.recipes.classification.data import read_texts
    from frostline.recipes.common.data.tables import UnknownColumnsError
    from frostline.recipes.translation.data.pairs import read_pairs

    if not all("=" in item for item in flags.columns):
        raise InputError(f"--columns takes ROLE=NAME, as in audio=Clip text=Words; not {' '.join(flags.columns)!r}.")
    columns = {
        role: name if name not in ("", "null") else None for role, name in (c.split("=", 1) for c in flags.columns)
    }
    root = flags.root and str(expanded(flags.root))
    if flags.target is not None:
        return read_pairs([path, expanded(flags.target)]), "pairs"
    try:
        if "label" in columns:
            return read_texts(path, columns), "labels"
        if columns.keys() & {"source", "target"} or any(flags.languages):
            return read_pairs(path, columns, tuple(flags.languages)), "pairs"
        try:
            return read_manifest(path, Limits(flags.max_seconds, len, language=str), columns, root), "speech"
        except UnknownColumnsError as error:
            if columns.keys() - {"text"} or path.is_dir():
                raise
            with suppress(UnknownColumnsError):
                return read_texts(path, columns), "labels"
            with suppress(UnknownColumnsError):
                return read_pairs(path), "pairs"
            fault = str(error).partition("\n")[0]
            raise InputError(f"{fault}\n{_COLUMNS_ADVICE}") from None
    except InputError as error:
        raise InputError(_as_flags(str(error))) from None


def _as_flags(message: str) -> str:
    """The readers name the keys of training. This tool has a flag for each."""
    message = re.sub(
        r"'data\.columns=\{([\w:,]+)\}'",
        lambda found: f"--columns {found[1].replace(':', '=').replace(',', ' ')} (in training, {found[0]})",
        message,
    )
    for key, flag in {"data.source_language and data.target_language": "--languages", "data.root": "--root"}.items():
        message = message.replace(f"{key}=FOLDER", key).replace(key, f"{flag} (in training, {key})")
    return message


if __name__ == "__main__":
    sys.exit(command())
