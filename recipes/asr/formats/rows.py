"""What every format is read into."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.errors import InputError

COMMAND_ADVICE = "Frostline never runs a command from a manifest. Run it yourself, save the audio, and list that file."


@dataclass(slots=True)
class Row:
    file: str
    line: int
    #: As written.
    audio: str
    text: str
    id: str | None = None
    start: float = 0
    end: float | None = None
    channel: int | None = None
    #: True where ``start`` and ``end`` count samples, not seconds.
    in_frames: bool = False
    #: The length that the row claims beside those two.
    duration: float | None = None
    #: What to say if it has no text, where the usual words would not do.
    if_empty: str = ""
    language: str = ""
    #: True where ``channel`` is a side of a call, which a mono file has been cut down to already.
    is_side: bool = False
    #: True for a line of a whole recording's transcript. One that makes no example is left out, and is no fault.
    is_cue: bool = False
    speaker: str = ""
    #: True where the format has taken markup out of ``text`` already.
    had_markup: bool = False
    #: Audio that lies in the table, and its column. ``audio`` is then where its copy belongs.
    embedded: tuple[bytes, str] | None = None


class Dropped(str):
    """As a fault, for a row that is left out as a matter of course."""


@dataclass(frozen=True)
class Source:
    format: str
    #: Each a row, or "file:line: what is wrong with it".
    rows: Iterator[Row | str]
    #: Where the manifest lies.
    folder: Path
    #: Where else in that folder the format keeps its audio.
    subfolders: Sequence[str] = ("clips", "wavs", "wav", "audio")


def row_or_fault(read: Callable[..., Row | str], file: str, line: int, *content: Any) -> Row | str:
    """What ``read`` makes of the other arguments, or the InputError that it raises, with the file and line."""
    try:
        return read(file, line, *content)
    except InputError as error:
        return f"{file}:{line}: {error}"


def folded(name: str) -> str:
    """Equal for the names of one file on different systems."""
    return unicodedata.normalize("NFC", name).casefold()


def refuse_command(audio: str) -> None:
    if audio.rstrip().endswith("|"):
        raise InputError(f"the audio is a command ({' '.join(audio.split()):.60}), and commands are never run")


def name_in(cell: object) -> str:
    """A speaker's or a language's name, which may be a number. Empty for an empty cell."""
    if isinstance(cell, float):  # pandas writes a column of numbers so, once it has a gap
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell).strip()


def side_of(name: str) -> int:
    """NIST's channels are A and B, or 1 and 2."""
    if name.upper() not in ("A", "B", "0", "1", "2"):
        raise InputError(f"the channel must be A, B, 1 or 2, not {name!r:.40}")
    return int(name.upper() in ("B", "2"))


def seconds(value: object, name: str) -> float | None:
    """From a number, text with a decimal point or comma, or [h:]m:s. None for an empty cell."""
    if value is None or value == "":
        return None
    number = math.nan
    try:
        if isinstance(value, str) and re.fullmatch(r"\d+(:\d\d?){1,2}([.,]\d+)?", value := value.strip()):
            number = sum(float(part) * 60**n for n, part in enumerate(reversed(value.replace(",", ".").split(":"))))
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (ValueError, OverflowError):
        pass
    if not 0 <= number < 1e12:
        raise InputError(f"{name!r} must be a number of seconds, not {value!r:.40}")
    return number
