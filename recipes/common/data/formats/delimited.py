"""The records of a CSV, TSV or pipe-separated file. One stray quote never costs the rows after it."""

import csv
import re
from collections.abc import Iterator

from ..text_files import MAX_LINE, TextFile

#: Line number, and the cells or what is wrong with them.
Records = Iterator[tuple[int, list[str] | str]]
_MOST_LINES_IN_A_CELL = 200
_BAD_QUOTE = 'a cell opens a quote and does not end with it; put the whole cell in quotes, and double those inside ("")'
_STRAY_QUOTE = "a quote opens here, and what it encloses looks like rows; remove it, or save the table as JSON Lines"


def split(line: str, delimiter: str) -> list[str]:
    return _parsed([line], delimiter) or line.split(delimiter)


def read_records(file: TextFile, delimiter: str, first: int, width: int, row_mark: re.Pattern[str] | None) -> Records:
    """From line ``first`` on. ``row_mark`` finds what only a row has, and so no cell's second line."""
    if delimiter in ",;" or _is_quoted(file, delimiter, first, width):
        return ((number, cells) for number, cells, _ in _quoted(file, delimiter, first, width, row_mark))
    return ((number, line.split(delimiter)) for number, line in file.all_lines() if number >= first)


def _is_quoted(file: TextFile, delimiter: str, first: int, width: int) -> bool:
    """In tab and pipe files a quote is text, unless every one stands where a CSV writer would put it."""
    gap = re.escape(delimiter)
    cell = rf'(?:"(?:[^"]|"")*+"|[^"{gap}]*+)'
    well_formed = re.compile(rf"{cell}(?:{gap}{cell})*+")
    quoted_cell = re.compile(r'"((?:[^"]|"")*+)"')
    certain = False
    for number, cells, text in _quoted(file, delimiter, first, width, None):
        if '"' not in text:
            continue
        if isinstance(cells, str) or not well_formed.fullmatch(text):
            return False
        inner = quoted_cell.findall(text)
        certain |= (number == first and len(inner) >= width) or any(re.search(rf'["\n{gap}]', c) for c in inner)
    return certain


def _quoted(
    file: TextFile, delimiter: str, first: int, width: int, row_mark: re.Pattern[str] | None
) -> Iterator[tuple[int, list[str] | str, str]]:
    lines = [line for _, line in file.all_lines()]
    end = 0
    for number, line in enumerate(lines[first - 1 :], first):
        if number <= end:  # inside the last row's cell
            continue
        if '"' not in line:
            yield number, line.split(delimiter), line
            continue
        taken, cells = _record(lines[number - 1 : number - 1 + _MOST_LINES_IN_A_CELL], delimiter, width, row_mark)
        if cells is None:
            yield number, _BAD_QUOTE, line
        elif taken[1:] and not row_mark and all(_is_like_a_row(own, delimiter, width) for own in taken):
            yield number, _STRAY_QUOTE, line
        else:
            yield number, cells, "\n".join(taken)
            end = number + len(taken) - 1


def _record(
    lines: list[str], delimiter: str, width: int, row_mark: re.Pattern[str] | None
) -> tuple[list[str], list[str] | None]:
    """As many of the first lines as its quotes enclose, and its cells. None for them if a quote never closes."""
    for count, line in enumerate(lines, 1):
        if count > 1 and line.count(delimiter) >= width - 1 and _is_a_row(line, delimiter, row_mark):
            break
        if '"' in line:
            if (cells := _parsed(lines[:count], delimiter)) is not None:
                return lines[:count], cells
            if _parsed([*lines[: count - 1], line + '"'], delimiter) is None:  # no quote at its end would mend it
                break
    return lines[:1], None


def _is_a_row(line: str, delimiter: str, row_mark: re.Pattern[str] | None) -> bool:
    """Whether a line that follows an open quote is a row of its own. Only what precedes a quote can tell."""
    before = line.partition('"')[0]
    return delimiter in before if delimiter not in ",;" else bool(row_mark and row_mark.search(before))


def _is_like_a_row(line: str, delimiter: str, width: int) -> bool:
    """In prose a space follows a comma."""
    cells = line.split(delimiter)
    return len(cells) == width > 1 and all(cell[:1].strip() for cell in cells)


def _parsed(lines: list[str], delimiter: str) -> list[str] | None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    text = "\n".join(lines).rstrip(" ").replace("\r", " ")
    try:
        return next(csv.reader([text], delimiter=delimiter, strict=True, skipinitialspace=True), [])
    except csv.Error:
        return None
