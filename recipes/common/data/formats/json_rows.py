"""The objects of a JSON Lines file, a JSON list, or a JSON object of rows by id, one at a time."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from .....core.errors import InputError
from ..text_files import MAX_LINE, TextFile

MAX_NESTING = 100
#: Line number, and the row or what is wrong with it.
Rows = Iterator[tuple[int, dict[str, Any] | str]]
_TOO_DEEP = f"nested too deeply (over {MAX_NESTING} levels), or holds too long a number"
_DECODER = json.JSONDecoder(strict=False)
#: What lies between two rows. Files joined with cat have brackets and byte order marks there too.
_IN_A_LIST = re.compile(r"[\s\ufeff,\]]*\[?[\s\]]*")
_BY_ID = re.compile(r'[\s\ufeff,}]*\{?\s*(?:(?P<id>"(?:[^"\\]|\\.)*")\s*:\s*)?')


def read_json(file: TextFile, head: str, is_header: Callable[[Sequence[str]], bool]) -> tuple[str, Rows]:
    """The layout's name and the rows. ``head`` is the start of the text."""
    if head.startswith("["):
        return "JSON list", _scanned(file, _IN_A_LIST, "]")
    if (first := _BY_ID.match(head)) and first["id"] and head.startswith("{", first.end()):
        with suppress(ValueError, RecursionError):
            line, _, rest = head.partition("\n")
            is_row = isinstance(outer := parse_object(line), dict) and (rest.strip() or is_header(list(outer)))
            if not is_row and is_header(list(_DECODER.raw_decode(head, first.end())[0])):
                return "JSON by id", _scanned(file, _BY_ID, "}")
    if re.match(r"\{\s*[\r\n]", head):
        return "JSON", _scanned(file, _IN_A_LIST, "")
    return "JSON Lines", ((number, parse_object(line)) for number, line in file.lines())


def parse_object(line: str) -> dict[str, Any] | str:
    """The line's object, or what is wrong with it."""
    try:
        row = _DECODER.decode(line)
    except json.JSONDecodeError as error:
        return f"not JSON ({error.msg}, column {error.colno}); each line must be one object"
    except (RecursionError, ValueError):
        return _TOO_DEEP
    return _checked(row, line)


def _checked(row: object, text: str) -> dict[str, Any] | str:
    if not isinstance(row, dict):
        return "not a JSON object; each row must be one"
    if text.count("[") + text.count("{") > MAX_NESTING:
        level: list[Any] = [row]
        for _ in range(MAX_NESTING):
            inside = (item for node in level for item in (node.values() if isinstance(node, dict) else node))
            level = [item for item in inside if isinstance(item, dict | list)]
        if level:
            return _TOO_DEEP
    return row


def _scanned(file: TextFile, between: re.Pattern[str], closing: str) -> Rows:
    """One value at a time, so that each row has its line and only one is held."""
    text = file.text
    line, start, end = 1, 0, 0
    while (gap := between.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, start := gap.end())
        try:
            value, end = _DECODER.raw_decode(text, start)
            name = gap.lastgroup and _DECODER.raw_decode(text, gap.start("id"))[0]
        except json.JSONDecodeError as error:
            raise InputError(f"{file.path}:{error.lineno}: not JSON ({error.msg}). Mend the file there.") from None
        except (RecursionError, ValueError):
            raise InputError(f"{file.path}:{line}: {_TOO_DEEP}. Mend the file there.") from None
        if end - start > MAX_LINE:
            raise InputError(f"{file.path}:{line}: the row is over {MAX_LINE:,} characters. Mend the file there.")
        row = _checked(value, text[start:end])
        yield line, row if name is None or isinstance(row, str) or "id" in map(str.lower, row) else {"id": name, **row}
    if closing not in text[end:]:
        raise InputError(f"{file.path}:{line}: not JSON (no {closing!r} follows this row). Copy the file again.")
