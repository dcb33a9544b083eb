"""Parallel text: two line-aligned files, or one table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ....core.errors import InputError, some
from ...common.data.corpus import Reading
from ...common.data.duplicates import text_key
from ...common.data.tables import (
    Layout,
    UnknownColumnsError,
    chosen_columns,
    column_key,
    find_column,
    has_column,
    read_table,
    text_of,
    usual_width,
)
from ...common.data.text_files import TextFile, check_text
from ...common.data.unread import UnreadColumns
from . import languages

Languages = tuple[str | None, str | None]
_ROLES = ("source", "target")
_NAMES = (
    ("source", "src", "source_text", "src_text", "source_sentence", "original", "input"),
    ("target", "tgt", "trg", "target_text", "tgt_text", "target_sentence", "translation", "reference", "output"),
)
_ADVICE = (
    "Give two line-aligned files, as in 'data.train=[train.en,train.de]', or a table with the columns source and "
    "target. For other names, pass 'data.columns={source:NAME,target:NAME}'."
)


@dataclass(frozen=True, slots=True)
class Pair:
    source: str
    target: str
    file: str
    line: int
    target_file: str = ""
    set_name: str = ""

    @property
    def id(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def name(self) -> tuple[object, ...]:
        return (self.source,)

    @property
    def identity(self) -> object:
        return text_key(self.source)


@dataclass
class Pairs(Reading[Pair]):
    #: As far as file or column names tell.
    languages: Languages = (None, None)

    def add(self, source: str, target: str, files: tuple[str, str], line: int) -> None:
        sides = list(zip(_ROLES, (source, target), files, strict=True))
        for role, text, file in sides:
            try:
                check_text(text, f"the {role}")
            except InputError as error:
                self.faults.append(f"{file}:{line}: {error}")
                return
        if empty := [f"{file}:{line}: the {role} is empty" for role, text, file in sides if not text.strip()]:
            self.dropped.append(empty[0])
        else:
            self.examples.append(Pair(source.strip(), target.strip(), files[0], line, files[1]))


def check_source(given: object) -> list[Path]:
    paths: list[Any] = given if isinstance(given, list) else [given]
    if len(paths) not in (1, 2) or not all(isinstance(path, str | Path) for path in paths):
        raise InputError(f"Give one table, or [SOURCE,TARGET]; not {given!r}.")
    for path in paths:
        if not os.path.isfile(path):
            raise InputError(f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}. {_ADVICE}")
    if len(paths) == 2 and os.path.samefile(*paths):
        raise InputError(f"{paths[0]} is given as both source and target.")
    return [Path(path) for path in paths]


def read_pairs(given: object, columns: object = None, wanted: Languages = (None, None)) -> Pairs:
    paths = check_source(given)
    return _two_files(*paths) if paths[1:] else _table(paths[0], chosen_columns(columns, _ROLES), wanted)


def _two_files(source: Path, target: Path) -> Pairs:
    pairs = Pairs("two line-aligned files", languages=languages.of_files(source, target))
    files = str(source), str(target)
    counts = [0, 0]
    is_aligned = True
    for number, items in enumerate(zip_longest(TextFile(source).all_lines(), TextFile(target).all_lines()), 1):
        counts = [count + (item is not None) for count, item in zip(counts, items, strict=True)]
        if None not in items:
            pairs.add(items[0][1], items[1][1], files, number)
        elif (items[0] or items[1])[1].strip():  # blank lines at the end of one file shift nothing
            is_aligned = False
    if not is_aligned:
        raise InputError(
            f"{source} has {counts[0]} lines and {target} has {counts[1]}, so their pairs do not line up. "
            "Find the missing or split line, and mend it."
        )
    if not min(counts):
        raise InputError(f"{source} is empty.")
    return pairs


def _table(file: Path, chosen: Mapping[str, str | None], wanted: Languages) -> Pairs:
    @cache
    def columns(names: tuple[str, ...]) -> tuple[str, str] | None:
        return _find_columns(names, chosen, wanted)

    def is_header(names: Sequence[str]) -> bool:
        try:
            return columns(tuple(names)) is not None
        except InputError:
            return True

    def without_header(rows: Sequence[Sequence[str]], delimiter: str) -> Sequence[str] | None:
        if chosen and all(str(name).isdigit() for name in chosen.values()):
            return [str(index + 1) for index in range(usual_width(rows))]
        # With commas, any prose would pass for a table.
        is_paired = not chosen and delimiter == "\t" and 2 * sum(len(row) == 2 for row in rows) > len(rows)
        return _ROLES if is_paired else None

    def is_doubtful(names: Sequence[str]) -> bool:
        return not chosen and not has_column(names, _NAMES[0][:5])

    table = read_table(file, Layout(is_header, without_header, _ADVICE, is_doubtful=is_doubtful))
    pairs = Pairs(table.kind)
    recognised = None
    unread = UnreadColumns()
    for number, row in _unnested(table.rows):
        try:
            if isinstance(row, str):
                raise InputError(row)
            # The first row decides: in JSON the order of the keys may change.
            if (found := recognised or columns(tuple(row))) is None or not (found[0] in row and found[1] in row):
                raise InputError(f"no source and target; the row has {some(row) or 'no keys'}")
            if not recognised:
                recognised = found
                pairs.format = f"{table.kind}; source: {found[0]}, target: {found[1]}"
                pairs.languages = languages.known_code(found[0]), languages.known_code(found[1])
            unread.see(row, found)
            pairs.add(text_of(row, found[0]), text_of(row, found[1]), (str(file), str(file)), number)
        except InputError as error:
            pairs.faults.append(f"{file}:{number}: {error}")
            if not recognised and len(pairs.faults) >= 20:
                break
    if not recognised:
        is_foreign = pairs.faults and "choose two" not in pairs.faults[0]
        raise (UnknownColumnsError if is_foreign else InputError)(
            f"{pairs.faults[0] if pairs.faults else f'{file} has no rows'}.\n{_ADVICE}"
        )
    pairs.format += unread.describe()
    return pairs


def _unnested(rows: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Hugging Face corpora put both sides under "translation"."""
    for number, row in rows:
        yield number, row["translation"] if isinstance(row, dict) and isinstance(row.get("translation"), dict) else row


def _find_columns(names: Sequence[str], chosen: Mapping[str, str | None], wanted: Languages) -> tuple[str, str] | None:
    found = [
        find_column(names, [own] if (own := chosen.get(role)) else usual)
        for role, usual in zip(_ROLES, _NAMES, strict=True)
    ]
    if None in found and not chosen:
        # "id" is far more often a number than Indonesian.
        codes = {name: languages.known_code(name) for name in names if name.strip()}
        spoken = [
            name for name, code in codes.items() if code and (column_key(name) not in ("id", "no") or code in wanted)
        ]
        found = [next((name for name in spoken if code and codes[name] == code), None) for code in wanted]
        if len(spoken) > 2 and None in found:
            raise InputError(f"it has {some(spoken)}; choose two with data.source_language and data.target_language")
        rest = [name for name in spoken if name not in found]
        found = [name or (rest.pop(0) if rest else None) for name in found]
        found = found if len({codes[name] for name in spoken}) > 1 else [None, None]
    source, target = found
    return (source, target) if source and target and source != target else None
