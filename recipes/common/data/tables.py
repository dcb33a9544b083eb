"""Any table (JSON, CSV, TSV, xlsx, Parquet, Arrow) as rows of column -> value. Its kind is read from its content."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import Any

from ....core.errors import InputError, some
from .formats import arrow, delimited, spreadsheet
from .formats.json_rows import Rows, read_json
from .text_files import TextFile, check_text, read_bytes

_DELIMITERS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "pipe-separated"}
#: A header is looked for this far down, below any title.
_TOP = 30
_HEAD = 1 << 18


class UnknownColumnsError(InputError):
    """The file may be a table, but not one of this task."""


@dataclass(frozen=True)
class Layout:
    """How a task knows its tables."""

    is_header: Callable[[Sequence[str]], bool]
    #: Names for the columns of a table without a header, from its first rows and delimiter; or None.
    without_header: Callable[[Sequence[Sequence[str]], str], Sequence[str] | None]
    #: What to say when neither fits.
    advice: str
    row_mark: re.Pattern[str] | None = None
    #: True of a header that could be a row. It counts only above all the rows.
    is_doubtful: Callable[[Sequence[str]], bool] = lambda names: False


@dataclass(frozen=True)
class Table:
    kind: str
    rows: Rows


@lru_cache(4096)
def column_key(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def find_column(names: Iterable[str], aliases: Iterable[str]) -> str | None:
    """The first of ``aliases`` that is among ``names``, whatever its case and spacing."""
    keyed = [(column_key(name), name) for name in names]
    for alias in aliases:
        found = [name for key, name in keyed if key == column_key(alias)]
        found = [name for name in found if name.strip().lower() == alias.lower()] or found
        if len(found) > 1:
            raise InputError(f"two columns are named {found[0].strip()!r}; rename one")
        if found:
            return found[0]
    return None


def has_column(names: Iterable[str], aliases: Iterable[str]) -> bool:
    return not set(map(column_key, names)).isdisjoint(map(column_key, aliases))


def chosen_columns(given: object, roles: Sequence[str]) -> dict[str, str | None]:
    """``data.columns`` as role -> column. A list names the first roles in order."""
    if isinstance(given, list) and len(given) <= len(roles):
        given = dict(zip(roles, given, strict=False))
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(
        role in roles and isinstance(name, str | int | None) for role, name in given.items()
    ):
        fault = f"data.columns is written {{{roles[0]}:NAME,{roles[1]}:NAME}}, not {given!r}."
        raise InputError(f"{fault} It takes: {', '.join(roles)}.")
    return {role: None if name is None else str(name) for role, name in given.items()}


def text_of(row: Mapping[str, Any], column: str) -> str:
    """A cell that must be text. A short row's missing cell is empty."""
    value = row.get(column)
    if isinstance(value, spreadsheet.Converted):
        raise InputError(f"Excel has made a date, a number or an error of {column!r} ({value}); format it as text")
    if isinstance(value, list):
        raise InputError(f"{column!r} holds a list, {value!r:.40}; give each row one value")
    if not isinstance(value, str | None):
        raise InputError(f"{column!r} must be text in quotes, not {value!r:.40}")
    check_text(value or "", repr(column))
    return value or ""


def read_table(file: Path, layout: Layout) -> Table:
    if kind := arrow.kind_of(file):
        return Table(kind, arrow.read_rows(file))
    if read_bytes(file, 4) == b"PK\x03\x04":
        return _workbook(file, layout)
    text = TextFile(file)
    head = text.text[:_HEAD].lstrip("\ufeff \t\r\n")
    if re.match(r'\{\s*["\'}]|\[\s*[{\[\]]', head):
        return Table(*read_json(text, head, layout.is_header))
    top = list(islice(text.lines(), _TOP))
    if not top:
        raise InputError(f"{file} is empty.")
    if head.startswith("version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer. Run 'git lfs pull' in its repository.")
    samples = {delimiter: [delimited.split(line, delimiter) for _, line in top] for delimiter in _DELIMITERS}
    for index, (number, line) in enumerate(top):
        if line.startswith('{"'):  # JSON Lines below a title, which is then a bad row
            return Table(*read_json(text, line, layout.is_header))
        for delimiter, kind in _DELIMITERS.items():
            if delimiter in line and _heads(layout, samples[delimiter], index):
                names = samples[delimiter][index]
                below = samples[delimiter][index + 1 :]
                records = delimited.read_records(text, delimiter, number, len(names), layout.row_mark)
                header = next(records)[1]
                usual = usual_width(below) if below[1:] else 0
                return Table(kind, _named(records, names if isinstance(header, str) else header, usual))
    for delimiter, kind in _DELIMITERS.items():
        if found := layout.without_header(rows := [row for row in samples[delimiter] if any(row)], delimiter):
            records = delimited.read_records(text, delimiter, top[0][0], len(found), layout.row_mark)
            return Table(f"{kind} without a header", _named(records, found, usual_width(rows)))
    raise UnknownColumnsError(
        f"{file}:{top[0][0]}: no known columns; the file begins {top[0][1][:100]!r}.\n{layout.advice}"
    )


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The commonest number of cells above one; of two as common, the smaller."""
    return min(multimode(len(row) for row in rows if row[1:]), default=0)


def _heads(layout: Layout, rows: Sequence[Sequence[str]], index: int) -> bool:
    names = rows[index]
    if not layout.is_header(names):
        return False
    return not (layout.is_doubtful(names) and any(sum(map(bool, row)) >= sum(map(bool, names)) for row in rows[:index]))


def _workbook(file: Path, layout: Layout) -> Table:
    sheets = spreadsheet.read_sheets(file)
    tops = {name: [cells for _, cells in rows[:_TOP]] for name, rows in sheets.items() if rows}
    #: A sheet -> where its rows start, and their columns.
    found: dict[str, tuple[int, Sequence[str]]] = {}
    for name, top in tops.items():
        if headers := [index for index in range(len(top)) if _heads(layout, top, index)]:
            found[name] = headers[0] + 1, top[headers[0]]
    found = found or {name: (0, names) for name, top in tops.items() if (names := layout.without_header(top, "\t"))}
    if len(found) > 1:
        raise InputError(f"{file} has several sheets of examples: {some(found)}. Save each as a file of its own.")
    if not found:
        first = next((f"; it begins {some(top[0], 8)}" for top in tops.values()), "; it is empty")
        raise UnknownColumnsError(f"{file}: no known columns{first}.\n{layout.advice}")
    ((name, (start, names)),) = found.items()
    kind = f"xlsx, sheet {name!r}{'' if start else ', without a header'}"
    return Table(kind, _named(iter(sheets[name][start:]), names, sys.maxsize))


def _named(records: delimited.Records, header: Sequence[str], usual: int) -> Rows:
    """A row may have empty cells past the last name, up to the header's width or the ``usual`` one."""
    names: list[str] = []
    seen = set()
    for name in map(str.strip, header):
        # A repeated name stays a column of its own, for find_column to object to.
        names.append(f"{name} " if name in seen else name)
        seen.add(name)
    while not names[-1].strip():
        names.pop()
    for number, cells in records:
        if isinstance(cells, str):
            yield number, cells
        elif not "".join(cells).strip():
            continue
        elif len(cells) > len(names) and ("".join(cells[len(names) :]).strip() or len(cells) > max(len(header), usual)):
            yield number, f"the row has {len(cells)} cells, not {len(names)}; quote any text that holds the separator"
        elif cells != header:
            padded = [*cells, *[""] * (len(names) - len(cells))]
            yield number, {name: c.strip() if type(c) is str else c for name, c in zip(names, padded, strict=False)}
