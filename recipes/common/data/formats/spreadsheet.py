"""The cells of an .xlsx file, as the text that Excel shows."""

import re
import zipfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any

from .....core.errors import InputError
from ..text_files import MAX_UNPACKED

_MOST_COLUMNS = 1000
#: Each row that is not empty, with its number.
Sheet = list[tuple[int, list[str]]]


class Converted(str):
    """A cell that Excel has turned into a date, a time or the like. What was typed is lost."""


def read_sheets(file: Path) -> dict[str, Sheet]:
    """The visible ones, by name."""
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(f"{file} is an archive, and no .xlsx file. Unpack it, or save it as .xlsx or CSV.")
            if sum(item.file_size for item in archive.infolist()) > MAX_UNPACKED:
                raise InputError(f"{file} unpacks to over {MAX_UNPACKED >> 30} GiB. Save it as CSV.")
        with file.open("rb") as stream, closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book:
            return {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(f"{file} is a damaged archive or spreadsheet ({error}). Copy or save it again.") from None


def _rows(sheet: Any) -> Sheet:
    sheet.reset_dimensions()  # some programs write a size that leaves rows out
    rows = ([_shown(cell) for cell in row[:_MOST_COLUMNS]] for row in sheet.iter_rows())
    return [(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]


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
