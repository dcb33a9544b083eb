"""Parallel text in tools/check_data.py."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...core.storage.store import expanded
from ..common.data.corpus import Reading
from ..common.data.kind import DataKind


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("target", type=Path, nargs="?", metavar="TARGET_PATH", help="the lines that translate PATH's")
    parser.add_argument("--languages", nargs=2, metavar=("SOURCE", "TARGET"), help="a table's columns")


def _read(path: Path, flags: Namespace) -> Reading[Any]:
    from .data.pairs import read_pairs

    if flags.target:
        return read_pairs([path, expanded(flags.target)])
    columns = {} if flags.columns.keys() == {"text"} else flags.columns  # that role is of other kinds
    source, target = flags.languages or (None, None)
    return read_pairs(path, columns, (source, target))


def _describe(pairs: Sequence[Any]) -> Iterator[str]:
    yield f"Copies:   {sum(pair.source == pair.target for pair in pairs)} targets are a copy of their source"


PAIRS = DataKind(
    columns="Parallel text:   --columns source=NAME target=NAME, or name two files",
    is_meant=lambda path, flags: bool(flags.target or flags.languages or flags.columns.keys() & {"source", "target"}),
    read=_read,
    row=lambda pair: {"source": pair.source, "target": pair.target},
    describe=_describe,
    sizes={
        "Source words": lambda pair: len(pair.source.split()),
        "Target words": lambda pair: len(pair.target.split()),
    },
    keys={"the pair": lambda pair: (pair.source, pair.target), "the source": lambda pair: pair.source},
    texts=lambda pair: [(f"{pair.file}:{pair.line}", pair.source), (f"{pair.target_file}:{pair.line}", pair.target)],
    add_flags=_add_flags,
    flags={"data.source_language and data.target_language": "--languages"},
)
