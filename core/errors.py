"""The one exception for bad input, and the wording that its messages share."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Hint:
    """An argument that gets the user out of an error. A command spells it in its own syntax."""

    argument: str
    value: object

    def __str__(self) -> str:
        return f"{self.argument}={self.value!r}"


class InputError(ValueError):
    """Bad input. The message says what is wrong, where, and the way out."""

    def __init__(self, *pieces: str | Hint) -> None:
        self.pieces = pieces
        super().__init__(self.render(str))

    def render(self, spell: Callable[[Hint], str]) -> str:
        return "".join(piece if isinstance(piece, str) else spell(piece) for piece in self.pieces)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put the file or key that the input came from in front of any InputError."""
    try:
        yield
    except InputError as error:
        if not where:
            raise
        raise InputError(where if where.endswith(".") else f"{where}: ", *error.pieces) from None


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in known}
    return next((by_lower[near] for near in difflib.get_close_matches(word.lower(), by_lower, n=1)), None)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of ``known``, with a leading space; or nothing."""
    return f" Did you mean {near!r}?" if (near := nearest(word, known)) else ""


def some(items: Iterable[str], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    listed = list(items)
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def require_int(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    listed = list(choices)
    if value not in listed:
        near = did_you_mean(str(value), listed)
        raise InputError(f"{name} must be one of {', '.join(listed)}; not {value!r}.{near}")
