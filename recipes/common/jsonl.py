"""Text and JSON Lines files, as people save them."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import InputError

MAX_LINE = 1_000_000


def read_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number. Bytes that are not text become lone surrogates."""
    try:
        with file.open("rb") as raw:
            head = raw.peek(4)[:4]
            if head.startswith((b"\x1f\x8b", b"PK\x03\x04", b"RIFF", b"fLaC", b"OggS")):
                raise InputError(f"{file} is an archive or an audio file, and must be plain text. Unpack it first.")
            text = io.TextIOWrapper(raw, json.detect_encoding(head), errors="surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise InputError(
                        f"{file}:{number}: the line is over {MAX_LINE:,} characters. Write one example per line."
                    )
                # Files joined with cat can have a byte order mark on any line.
                if line := line.lstrip("\ufeff").strip():
                    yield number, line
    except UnicodeError:
        raise InputError(f"{file} is not valid UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def parse_object(line: str) -> dict[str, Any] | str:
    """The line's object, with its keys in lower case; or what is wrong with it."""
    try:
        row = json.loads(line, strict=False)
        json.dumps(row, ensure_ascii=False).encode()
    except UnicodeError:
        return "not UTF-8; save the file as UTF-8"
    except json.JSONDecodeError as error:
        return f"not JSON ({error.msg}, column {error.colno}); each line must be one object"
    except (RecursionError, ValueError):
        return "nested too deeply, or holds too long a number"
    if not isinstance(row, dict):
        return "not a JSON object; each line must be one"
    lowered = {key.strip().lower(): value for key, value in row.items()}
    return lowered if len(lowered) == len(row) else "two keys differ only in case or spaces"
