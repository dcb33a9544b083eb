"""The cells of an .xlsx file, as the text that Excel shows."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from .....core.errors import InputError
from ..text_files import MAX_UNPACKED

_MOST_COLUMNS = 1000


class Converted(str):
    """A cell that Excel has turned into a date, a time or the like. What was typed is lost."""


def is_spreadsheet(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.seekable() and stream.read(4) == b"PK\x03\x04"


def sheet_names(file: Path) -> list[str]:
    with _workbook(file) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def read_sheet(file: Path, name: str) -> Iterator[tuple[int, list[str]]]:
    with _workbook(file) as book:
        sheet = book[name]
        sheet.reset_dimensions()  # some programs write a size that leaves rows out
        for number, row in enumerate(sheet.iter_rows(), 1):
            yield number, [_shown(cell) for cell in row[:_MOST_COLUMNS]]


@contextmanager
def _workbook(file: Path) -> Iterator[Any]:
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(f"{file} is an archive, and no .xlsx file. Unpack it, or save it as .xlsx or CSV.")
            if sum(item.file_size for item in archive.infolist()) > MAX_UNPACKED:
                raise InputError(f"{file} unpacks to over {MAX_UNPACKED >> 30} GiB. Save it as CSV.")
        with file.open("rb") as stream, closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book:
            yield book
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(f"{file} is a damaged archive or spreadsheet ({error}). Copy or save it again.") from None


def _shown(cell: Any) -> str:
    value = cell.value
    style = getattr(cell, "number_format", None) or "General"
    if value is None:
        return ""
    if isinstance(value, str):
        if cell.data_type == "e":
            return Converted(value)
        return re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if value == int(value) and (style in ("General", "@") or not style.strip("0")):
            return str(int(value)).zfill(style.count("0"))
        return str(value) if style in ("General", "@") else Converted(value)
    if isinstance(value, timedelta):
        return Converted(value.total_seconds())
    return Converted(value)
