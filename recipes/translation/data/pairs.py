"""Parallel text: two line-aligned files, or one table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ....core.errors import InputError, located, some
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
#: A file whose first rows are all of another kind is refused without reading the rest.
_FOREIGN_ROWS = 20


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


def read_pairs(given: object, columns: object = None, wanted: Languages = (None, None)) -> Pairs:
    paths: list[Any] = given if isinstance(given, list) else [given]
    if len(paths) not in (1, 2) or not all(isinstance(path, str | Path) for path in paths):
        raise InputError(f"Give one table, or [SOURCE,TARGET]; not {given!r}.")
    for path in paths:
        if not os.path.isfile(path):
            raise InputError(f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}. {_ADVICE}")
    if len(paths) == 2 and os.path.samefile(*paths):
        raise InputError(f"{paths[0]} is given as both source and target.")
    files = list(map(Path, paths))
    return _two_files(*files) if files[1:] else _table(files[0], chosen_columns(columns, _ROLES), wanted)


def _two_files(source: Path, target: Path) -> Pairs:
    pairs = Pairs("two line-aligned files", languages=languages.of_files(source, target))
    sources, targets = ([line for _, line in TextFile(file).all_lines()] for file in (source, target))
    if "".join(sources[len(targets) :] + targets[len(sources) :]).strip():  # blank lines at the end shift nothing
        raise InputError(
            f"{source} has {len(sources)} lines and {target} has {len(targets)}, so their pairs do not line up. "
            "Find the missing or split line, and mend it."
        )
    if not (sources and targets):
        raise InputError(f"{source} is empty.")
    for number, sides in enumerate(zip(sources, targets, strict=False), 1):
        pairs.add(*sides, (str(source), str(target)), number)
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
    rows = ((number, _unnested(row)) for number, row in table.rows)
    if not (top := list(islice(rows, _FOREIGN_ROWS))):
        raise InputError(f"{file} has no rows.\n{_ADVICE}")
    # The first row that has them decides: in JSON the order of the keys may change.
    with located(str(file)):
        found = next(filter(None, (columns(tuple(row)) for _, row in top if isinstance(row, dict))), None)
    if found is None:
        raise UnknownColumnsError(f"{file}:{top[0][0]}: {_fault_of(top[0][1])}.\n{_ADVICE}")
    source, target = found
    pairs = Pairs(languages=(languages.known_code(source), languages.known_code(target)))
    unread = UnreadColumns()
    for number, row in chain(top, rows):
        try:
            if isinstance(row, str) or not (source in row and target in row):
                raise InputError(_fault_of(row))
            unread.see(row, found)
            pairs.add(text_of(row, source), text_of(row, target), (str(file), str(file)), number)
        except InputError as error:
            pairs.faults.append(f"{file}:{number}: {error}")
    pairs.format = f"{table.kind}; source: {source}, target: {target}{unread.describe()}"
    return pairs


def _unnested(row: Any) -> Any:
    """Hugging Face corpora put both sides under "translation"."""
    return row["translation"] if isinstance(row, dict) and isinstance(row.get("translation"), dict) else row


def _fault_of(row: Mapping[str, Any] | str) -> str:
    return row if isinstance(row, str) else f"no source and target; the row has {some(row) or 'no keys'}"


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
