"""Text files as people save them: gzipped or not, in UTF-8, UTF-16 or Windows-1252, with any line ending."""

import codecs
import gzip
import io
import json
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from ....core.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE = 1_000_000
_HEAD = 1 << 16
_NOT_TEXT = {
    (b"RIFF", b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04"): "an audio file. Give a list of examples, or their folder",
    (b"PK\x03\x04", b"\xfd7zXZ", b"BZh91AY", b"\x28\xb5\x2f\xfd"): "an archive. Unpack it first",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted Excel file. Save it as .xlsx or CSV",
    (b"PAR1", b"ARROW1"): "a Parquet or Arrow file. Save it as JSON Lines or CSV",
    (b"version https://git-lfs",): "a Git LFS pointer. Run 'git lfs pull' in its repository",
}
# Bytes that are not UTF-8 are read as these lone surrogates.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_PROPER_LETTER = re.compile("[\x80-\ud7ff\ue000-\U0010ffff]")
# Other code pages, read as Windows-1252, give long runs of accents, or symbols inside words.
_NOT_WESTERN = re.compile(
    "[\udca1-\udcff]{4}|[a-z][\udca3\udca5\udcb3\udcb9\udcbf\udc88][a-z]|[A-Za-z][\udc8a\udc8e\udc9f](?![A-Z])"
)
# Some pairs of its bytes pass for UTF-8: ß before a quotation mark gives a letter of N'Ko.
_LOOKALIKE = re.compile("[a-z][\u07c0-\u07ff]")
_BEYOND_LATIN = re.compile("[^\x00-\u017f\u2000-\u20ff]")
_UNUSABLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\ud800-\udfff]")


def all_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, without its ending. Only a line feed ends one, if the file has any."""
    with _opened(file) as (text, decode):
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 3), ""), 1):
            # Files joined with cat can have a byte order mark on any line.
            is_cut, line = len(line) > MAX_LINE + 2, line.rstrip("\r\n").lstrip("\ufeff")
            if is_cut or len(line) > MAX_LINE:
                raise InputError(
                    f"{file}:{number}: the line is over {MAX_LINE:,} characters. Write one example a line."
                )
            yield number, line if line.isascii() else decode(line, number)


def read_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    return ((number, line.strip()) for number, line in all_lines(file) if line and not line.isspace())


def chunks(file: Path) -> Iterator[str]:
    """The text in pieces of any length, for formats in which lines mean nothing."""
    number = 1
    with _opened(file) as (text, decode):
        while piece := text.read(_HEAD):
            yield piece if piece.isascii() else decode(piece, number)
            number += piece.count("\n")


def check_text(text: str, name: str) -> None:
    if found := _UNUSABLE.search(text):
        if found[0] > "\x7f":
            raise InputError(f"{name} is not UTF-8; save the file as UTF-8")
        raise InputError(f"{name} holds the control character {found[0]!r}; remove it")


def one_line(text: str) -> str:
    """For output that has one record a line, and tabs between its fields."""
    return " ".join(text.split())


@contextmanager
def _opened(file: Path) -> Iterator[tuple[io.TextIOWrapper, "_Decoder"]]:
    try:
        with ExitStack() as held:
            raw: io.BufferedReader | gzip.GzipFile = held.enter_context(file.open("rb"))
            if not raw.seekable():
                raise InputError(f"{file} is a pipe, and must be read more than once. Save it as a file.")
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = held.enter_context(gzip.GzipFile(fileobj=raw))
            head = raw.read(_HEAD)
            raw.seek(0)
            if kind := next((kind for marks, kind in _NOT_TEXT.items() if head.startswith(marks)), None):
                raise InputError(f"{file} is {kind}.")
            encoding = json.detect_encoding(head[:4])
            sample = codecs.getincrementaldecoder(encoding)("replace").decode(head)
            if sample.count("\0") > max(len(sample) // 500, 3):
                raise InputError(f"{file} is not a text file. Unpack it, or save it as UTF-8.")
            ending = "\r" if "\r" in sample and "\n" not in sample else "\n"
            yield (
                io.TextIOWrapper(raw, encoding, errors="surrogateescape", newline=ending),
                _Decoder(file, head, encoding),
            )
    except UnicodeError:
        raise InputError(f"{file} is not valid UTF-16 text. Save it as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{file} is a damaged or cut gzip archive. Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


class _Decoder:
    """Mends text that was read as UTF-8 and is Windows-1252. A stray byte in good UTF-8 stays, for ``check_text``."""

    def __init__(self, file: Path, head: bytes, encoding: str) -> None:
        self._file = file
        self._is_western = encoding == "utf-8" and _is_mostly_stray(head[:-3].decode(errors="surrogateescape"))

    def __call__(self, text: str, number: int) -> str:
        # Files get joined, so a line of plain Latin UTF-8 counts as that even in a Windows-1252 file.
        if not (_BEYOND_LATIN.search(text) if self._is_western else _is_mostly_stray(text)):
            return text
        raw = text.encode("utf-8", "surrogateescape")
        with suppress(UnicodeError):
            if not _NOT_WESTERN.search(raw.decode("ascii", "surrogateescape")):
                western, self._is_western = raw.decode("cp1252"), True
                _note_western(self._file.absolute())
                return western
        if not _STRAY_BYTE.search(text):
            return text
        raise InputError(f"{self._file}:{number}: the text is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _is_mostly_stray(text: str) -> bool:
    lookalikes = len(_LOOKALIKE.findall(text))
    stray = len(_STRAY_BYTE.findall(text)) + lookalikes
    return stray > 0 and stray > len(_PROPER_LETTER.findall(text)) - lookalikes


@cache
def _note_western(file: Path) -> None:
    log.warning("%s is not UTF-8, and is read as Windows-1252. If its accents look wrong, save it as UTF-8.", file)
