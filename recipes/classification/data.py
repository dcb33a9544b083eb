"""A table of texts and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import InputError, some
from ..common.data.corpus import Reading
from ..common.data.duplicates import text_key
from ..common.data.formats.arrow import class_names
from ..common.data.tables import (
    Layout,
    Table,
    UnknownColumnsError,
    chosen_columns,
    find_column,
    has_column,
    read_table,
    text_of,
    usual_width,
)
from ..common.data.unread import UnreadColumns
from .labels import read_label

_COLUMNS = {"text": ("text", "sentence"), "label": ("label", "category", "class", "intent", "labels")}
_ADVICE = (
    "It needs the columns text and label. For other names, pass 'data.columns={text:NAME,label:NAME}'; "
    "without a header, their numbers from 1."
)


@dataclass(frozen=True)
class Example:
    id: str
    text: str
    target: str
    set_name: str = ""

    @property
    def name(self) -> tuple[object, ...]:
        return (self.text,)

    @property
    def identity(self) -> object:
        return text_key(self.text)


@dataclass
class LabelledTexts(Reading[Example]):
    #: The names of the label column's ClassLabel, if it has one.
    classes: Sequence[str] = ()


def read_texts(file: Path, columns: object) -> LabelledTexts:
    """``columns`` is data.columns."""
    chosen = chosen_columns(columns, list(_COLUMNS))
    aliases = [[name] if (name := chosen.get(role)) else usual for role, usual in _COLUMNS.items()]
    table = _open(file, aliases)
    reading = LabelledTexts(table.kind)
    unread = UnreadColumns()
    found: list[str] = []
    for number, row in table.rows:
        if not (found or isinstance(row, str) or _has_all(list(row), aliases)):
            raise UnknownColumnsError(f"{file}:{number}: the row has {some(row, 12) or 'no keys'}.\n{_ADVICE}")
        try:
            if isinstance(row, str):
                raise InputError(row)
            found = found or [find_column(row, names) or "" for names in aliases]
            unread.see(row, found)
            reading.examples.append(Example(f"{file.name}:{number}", _text(row, found[0]), read_label(row, found[1])))
        except InputError as error:
            reading.faults.append(f"{file}:{number}: {error}")
    if not (reading.examples or reading.faults):
        raise InputError(f"{file} has no rows.")
    if found:
        reading.format += f"; text: {found[0]}, label: {found[1]}{unread.describe()}"
        reading.classes = class_names(file, found[1])
    return reading


def _open(file: Path, aliases: Sequence[Sequence[str]]) -> Table:
    if not file.is_file():
        raise InputError(f"{file} is neither a table nor a Hugging Face dataset. Name the file.")
    by_number = all(names[0].isdigit() for names in aliases)

    def without_header(rows: Sequence[Sequence[str]], delimiter: str) -> Sequence[str] | None:
        return [str(index + 1) for index in range(usual_width(rows))] if by_number else None

    return read_table(file, Layout(lambda names: not by_number and _has_all(names, aliases), without_header, _ADVICE))


def _has_all(names: Sequence[str], aliases: Sequence[Sequence[str]]) -> bool:
    return all(has_column(names, own) for own in aliases)


def _text(row: Mapping[str, Any], column: str) -> str:
    if not (text := str(row[column]) if isinstance(row.get(column), int) else text_of(row, column).strip()):
        raise InputError(f"{column!r} is empty")
    return text
