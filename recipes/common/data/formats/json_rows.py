"""The objects of a JSON Lines file, a JSON list, or a JSON object of rows by id, one at a time."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .....core.errors import InputError
from ..text_files import MAX_LINE, TextFile

MAX_NESTING = 100
#: Line number, and the row or what is wrong with it.
Rows = Iterator[tuple[int, dict[str, Any] | str]]
_TOO_DEEP = f"nested too deeply (over {MAX_NESTING} levels), or holds too long a number"
_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"[\s\ufeff]*")


def read_json(file: TextFile, head: str, is_header: Callable[[Sequence[str]], bool]) -> tuple[str, Rows]:
    """The layout's name and the rows. ``head`` is the start of the text."""
    if head.startswith("["):
        return "JSON list", _Scanner(file).items()
    if first := re.match(r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*(?=\{)', head):
        try:
            line, _, rest = head.partition("\n")
            is_row = isinstance(outer := parse_object(line), dict) and (rest.strip() or is_header(list(outer)))
            if not is_row and is_header(list(_DECODER.raw_decode(head, first.end())[0])):
                return "JSON by id", _Scanner(file).members()
        except (ValueError, RecursionError):
            pass
    if re.match(r"\{\s*[\r\n]", head):
        return "JSON", _Scanner(file).values()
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


class _Scanner:
    """Reads one JSON value at a time, so that each row has its line and only one is held."""

    def __init__(self, file: TextFile) -> None:
        self._file = file.path
        self._text = file.text
        self._place = 0
        self._line = 1

    def items(self) -> Rows:
        return (self._row() for _ in self._between("[", "]"))

    def members(self) -> Rows:
        for _ in self._between("{", "}"):
            key = self._value()[0]
            self._take(":")
            number, row = self._row()
            yield number, row if isinstance(row, str) or "id" in map(str.lower, row) else {"id": key, **row}

    def values(self) -> Rows:
        while self._peek():
            yield self._row()

    def _between(self, opening: str, closing: str) -> Iterator[None]:
        while self._peek():
            self._take(opening)
            while self._peek() != closing:
                yield
                if self._peek() != closing:
                    self._take(",")
            self._take(closing)

    def _row(self) -> tuple[int, dict[str, Any] | str]:
        self._peek()
        return self._line, _checked(*self._value())

    def _value(self) -> tuple[Any, str]:
        self._peek()
        try:
            value, end = _DECODER.raw_decode(self._text, self._place)
        except json.JSONDecodeError as error:
            self._move(error.pos)
            raise self._error(f"not JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise self._error(_TOO_DEEP) from None
        if end - self._place > MAX_LINE:
            raise self._error(f"the row is over {MAX_LINE:,} characters")
        text = self._text[self._place : end]
        self._move(end)
        return value, text

    def _take(self, mark: str) -> None:
        if (found := self._peek()) != mark:
            raise self._error(f"not JSON (expected {mark!r}, found {repr(found) if found else 'the end'})")
        self._place += 1

    def _peek(self) -> str:
        space = _SPACE.match(self._text, self._place)
        self._move(space.end() if space else self._place)
        return self._text[self._place : self._place + 1]

    def _move(self, index: int) -> None:
        self._line += self._text.count("\n", self._place, index)
        self._place = index

    def _error(self, fault: str) -> InputError:
        return InputError(f"{self._file}:{self._line}: {fault}. Mend the file there.")
