"""JSON Lines manifests of ``audio_filepath`` and ``text``."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import InputError, some
from ..common.jsonl import parse_object, read_lines
from .audio import Clip, probe

# A file whose first rows are all of another format is refused without reading the rest.
_FOREIGN_ROWS = 20


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    text: str
    clip: Clip
    #: "file:line", for messages.
    source: str


@dataclass(frozen=True)
class Limits:
    """What the model can take. ``check_text`` raises InputError for a transcript that it cannot."""

    seconds: float
    check_text: Callable[[str], object]


@dataclass
class Manifest:
    examples: list[Example] = field(default_factory=list)
    #: One line for each row that cannot be used.
    faults: list[str] = field(default_factory=list)


def read_manifest(file: Path, limits: Limits) -> Manifest:
    manifest, recognised = Manifest(), False
    for number, line in read_lines(file):
        source, row = f"{file}:{number}", parse_object(line)
        try:
            if isinstance(row, str):
                raise InputError(row)
            recognised = recognised or {"audio_filepath", "text"} <= row.keys()
            manifest.examples.append(_example(row, file.parent, source, limits))
        except InputError as error:
            manifest.faults.append(f"{source}: {error}")
        if not recognised and len(manifest.faults) >= _FOREIGN_ROWS:
            break
    if not recognised:
        raise InputError(
            f"{manifest.faults[0] if manifest.faults else f'{file} is empty'}.\n"
            'A manifest is JSON Lines: one {"audio_filepath": "clip.wav", "text": "..."} on each line.'
        )
    return manifest


def _example(row: Mapping[str, Any], folder: Path, source: str, limits: Limits) -> Example:
    for key in ("audio_filepath", "text"):
        if key not in row:
            raise InputError(f"no {key!r}; the row has {some(row) or 'no keys'}")
        if not isinstance(row[key], str):
            raise InputError(f"{key!r} must be text in quotes, not {row[key]!r:.40}")
        if not row[key].strip():
            raise InputError(f"{key!r} is empty")
    if control := re.search(r"[\x00-\x08\x0e-\x1b\x7f]", row["text"]):
        raise InputError(f"'text' holds the control character {control[0]!r}; remove it")
    written, offset = row["audio_filepath"], _seconds(row, "offset")
    duration = None if offset is None else _seconds(row, "duration")
    clip = probe(_locate(written, folder), offset, duration, limits.seconds)
    limits.check_text(row["text"])
    default_id = f"{written}@{offset:g}" if offset else written
    return Example(default_id if row.get("id") is None else str(row["id"]), row["text"], clip, source)


def _seconds(row: Mapping[str, Any], key: str) -> float | None:
    if row.get(key) is None:
        return None
    try:
        seconds = float(row[key])
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise InputError(f"{key!r} must be a number of seconds, not {row[key]!r:.40}")
    return seconds


def _locate(written: str, folder: Path) -> Path:
    """Relative to the manifest. Backslashes and stray spaces count only if the file has them."""
    spellings = [folder / os.path.expanduser(text) for text in (written, written.strip().replace("\\", "/"))]
    return next((path for path in spellings if os.path.exists(path)), spellings[0])
