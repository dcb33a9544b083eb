"""The records of a CSV, TSV or pipe-separated file. One stray quote never costs the rows after it."""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterator
from itertools import dropwhile

from ..text_files import MAX_LINE, TextFile

log = logging.getLogger(__name__)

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
    certain = for_commas = needless = False
    for number, cells, text in _quoted(file, delimiter, first, width, None):
        if '"' not in text:
            continue
        if isinstance(cells, str) or not well_formed.fullmatch(text):
            return False
        inner = quoted_cell.findall(text)
        certain |= (number == first and len(inner) >= width) or any(re.search(rf'["\n{gap}]', c) for c in inner)
        for_commas |= any("," in content for content in inner)
        needless |= any("," not in content for content in inner)
    if for_commas and not (certain or needless):
        log.info("%s: quotes around a whole cell are kept as text. To lose them, save the table as CSV.", file.path)
    return certain


def _quoted(
    file: TextFile, delimiter: str, first: int, width: int, row_mark: re.Pattern[str] | None
) -> Iterator[tuple[int, list[str] | str, str]]:
    lines = dropwhile(lambda item: item[0] < first, file.all_lines())
    ahead = deque[tuple[int, str]]()
    while item := (ahead.popleft() if ahead else next(lines, None)):
        number, line = item
        if '"' not in line:
            yield number, line.split(delimiter), line
            continue
        taken = [line]
        cells = _parsed([line], delimiter)
        is_open = cells is None and _parsed([line + '"'], delimiter) is not None
        while is_open and len(taken) < _MOST_LINES_IN_A_CELL:
            if len(ahead) < len(taken):
                if (following := next(lines, None)) is None:
                    break
                ahead.append(following)
            taken.append(more := ahead[len(taken) - 1][1])
            if more.count(delimiter) >= width - 1 and _is_a_row(more, delimiter, row_mark):
                break
            if '"' in more:
                cells = _parsed(taken, delimiter)
                is_open = cells is None and _parsed([*taken[:-1], more + '"'], delimiter) is not None
        if cells is not None and taken[1:] and not row_mark and all(_is_like_a_row(t, delimiter, width) for t in taken):
            yield number, _STRAY_QUOTE, line
            continue
        if cells is None:
            yield number, _BAD_QUOTE, line
            continue
        for _ in taken[1:]:
            ahead.popleft()
        yield number, cells, "\n".join(taken)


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
