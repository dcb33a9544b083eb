"""Text files as people save them: gzipped or not, in UTF-8, UTF-16 or Windows-1252, with any line ending."""

import gzip
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import chardet

from ....core.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE = 1_000_000
MAX_UNPACKED = 2 << 30
_READ = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
#: Any bytes pass for Windows-1252, so chardet needs rivals to tell a file in another code page. Among them it errs
#: too often to be followed. Windows-1251 and 1257 are left out, since short French texts pass for them.
_RIVALS = ["cp1250", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp932", "cp949", "gb18030", "mac-roman"]
_NOT_TEXT = {
    (b"RIFF", b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04"): "an audio file. Give a list of examples, or their folder",
    (b"PK\x03\x04", b"\xfd7zXZ", b"BZh91AY", b"\x28\xb5\x2f\xfd"): "an archive. Unpack it first",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted Excel file. Save it as .xlsx or CSV",
    (b"PAR1", b"ARROW1"): "a Parquet or Arrow file. Give it alone, as a table",
    (b"version https://git-lfs",): "a Git LFS pointer. Run 'git lfs pull' in its repository",
}
_UNUSABLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\ud800-\udfff]")
#: What an accent or a quotation mark in UTF-8 becomes once some program has taken it for Windows-1252.
_GARBLED = re.compile("(?<=[a-z])Ã[¡-¿]|Ã[¡-¿](?=[a-z])|â€[™œ“”˜¦]")


class TextFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = _decoded(_content(path), path)

    def all_lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, without its ending. Only a line feed ends one, if the file has any."""
        end = "\n" if "\n" in self.text else "\r"
        for number, found in enumerate(re.finditer(f"[^{end}]*+{end}|[^{end}]+", self.text), 1):
            # Files joined with cat can have a byte order mark on any line.
            line = found[0].rstrip("\r\n").lstrip("\ufeff")
            if len(line) > MAX_LINE:
                fault = f"the line is over {MAX_LINE:,} characters"
                raise InputError(f"{self.path}:{number}: {fault}. Write one example a line.")
            yield number, line

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line that is not blank, stripped, with its number."""
        return ((number, line.strip()) for number, line in self.all_lines() if line and not line.isspace())


def check_text(text: str, name: str) -> None:
    """Refuses a transcript or a cell that no model should be taught."""
    if found := _GARBLED.search(text):
        raise InputError(f"{name} has a garbled accent ({found[0]!r}); mend it, and save the whole file as UTF-8")
    if found := _UNUSABLE.search(text):
        if found[0] > "\x7f":
            raise InputError(f"{name} is not UTF-8; save the file as UTF-8")
        raise InputError(f"{name} holds the control character {found[0]!r}; remove it")


def one_line(text: str) -> str:
    """For output that has one record a line, and tabs between its fields."""
    return " ".join(text.split())


def _content(file: Path) -> bytes:
    try:
        with file.open("rb") as raw:
            if not raw.seekable():
                raise InputError(f"{file} is a pipe, and must be read more than once. Save it as a file.")
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            for marks, kind in _NOT_TEXT.items():
                if stream.peek(64).startswith(marks):
                    raise InputError(f"{file} is {kind}.")
            content = raw.read() if stream is raw else stream.read(MAX_UNPACKED)
            if stream.read(1):
                raise InputError(f"{file} unpacks to over {MAX_UNPACKED >> 30} GiB. Unpack it first.")
            return content
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{file} is a damaged or cut gzip archive. Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def _decoded(content: bytes, file: Path) -> str:
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_READ + _RIVALS, compat_names=False)
    if (encoding := found["encoding"]) is None:
        raise InputError(f"{file} is not a text file. Unpack it, or save it as UTF-8.")
    if encoding in _RIVALS:
        raise InputError(f"{file}: the text is not UTF-8, UTF-16 or Windows-1252, or mixes them. Save it as UTF-8.")
    if encoding == "cp1252":
        log.warning("%s is not UTF-8, and is read as Windows-1252. If its accents look wrong, save it as UTF-8.", file)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: the text is not {encoding}, as the rest is. Save it as UTF-8.") from None
