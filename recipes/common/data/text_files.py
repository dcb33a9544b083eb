"""Text files as people save them: gzipped or not, in UTF-8, UTF-16 or Windows-1252, with any line ending."""

import gzip
import io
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
#: Control characters other than white space, and the halves of a character that JSON's escapes can spell.
_UNUSABLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\ud800-\udfff]")


class TextFile:
    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path = path
        self.text = _decoded(_unpacked(read_bytes(path) if content is None else content, path), path)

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
    for word in () if text.isascii() else text.split():
        if (meant := ungarbled(word)) != word and meant != word.replace("Â", ""):  # a stray Â spoils no word
            raise InputError(f"{name} has a garbled accent ({word!r:.40}); mend it, and save the whole file as UTF-8")
    if found := _UNUSABLE.search(text):
        raise InputError(f"{name} holds {found[0]!r}, a control character or half of one in UTF-16; remove it")


def ungarbled(word: str) -> str:
    """The Western word that was meant, if this one is its UTF-8 taken for Windows-1252. Otherwise the word itself."""
    if word.isascii() or word.isupper():  # IRMÃ» is sound
        return word
    try:
        return word.encode("cp1252").decode().encode("cp1252").decode("cp1252")
    except UnicodeError:
        return word


def one_line(text: str) -> str:
    """For output that has one record a line, and tabs between its fields."""
    return " ".join(text.split())


def read_bytes(file: Path, most: int = -1) -> bytes:
    try:
        with file.open("rb") as stream:
            if most >= 0 and not stream.seekable():
                raise InputError(f"{file} is a pipe, and must be read more than once. Save it as a file.")
            return stream.read(most)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def _unpacked(content: bytes, file: Path) -> bytes:
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_UNPACKED + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{file} is a damaged or cut gzip archive. Copy it again.") from None
    if len(content) > MAX_UNPACKED:
        raise InputError(f"{file} unpacks to over {MAX_UNPACKED >> 30} GiB. Unpack it first.")
    return content


def _decoded(content: bytes, file: Path) -> str:
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_READ + _RIVALS, compat_names=False)
    if (encoding := found["encoding"]) is None:
        raise InputError(f"{file} is not text but {found['mime_type']}. Unpack it, or save it as text in UTF-8.")
    if encoding in _RIVALS:
        raise InputError(f"{file}: the text is not UTF-8, UTF-16 or Windows-1252, or mixes them. Save it as UTF-8.")
    if encoding == "cp1252":
        log.warning("%s is not UTF-8, and is read as Windows-1252. If its accents look wrong, save it as UTF-8.", file)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: the text is not {encoding}, as the rest is. Save it as UTF-8.") from None
