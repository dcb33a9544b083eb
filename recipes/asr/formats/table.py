"""Tables with an audio and a text column: NeMo, SpeechBrain, Common Voice, audiofolder, LJSpeech, or anyone's."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache, partial
from itertools import chain, islice, permutations
from pathlib import Path
from typing import Any

from ....core.errors import InputError, some
from ...common.data.tables import (
    Layout,
    UnknownColumnsError,
    column_key,
    find_column,
    has_column,
    read_table,
    text_of,
    usual_width,
)
from ..audio import SUFFIXES
from . import embedded, lhotse
from .rows import Row, Source, name_in, refuse_command, row_or_fault, seconds

_MILLISECONDS = ("ms", "msec", "millis", "milliseconds")
_SAMPLES = ("sample", "samples")
_UNITS = ("", "s", "sec", "secs", "seconds", *_MILLISECONDS, *_SAMPLES)


def _time_names(*words: str) -> tuple[str, ...]:
    """Such as start, start_time_ms and segment_start."""
    forms = ("{}", "{}_time", "time_{}", "t_{}", "segment_{}", "seg_{}")
    return tuple(f"{form.format(word)}_{unit}".rstrip("_") for form in forms for unit in _UNITS for word in words)


_ALIASES = {
    "audio": (
        *("audio_filepath", "wav", "audio", "audio_path", "audio_file", "audio_filename", "wav_path", "wav_file"),
        *("wav_filename", "file_name", "file_path", "path", "file", "clip", "recording"),
    ),
    "text": (
        *("text", "sentence", "raw_transcription", "transcription", "transcript", "wrd", "words", "raw_text"),
        *("text_original", "normalized_text", "text_normalized"),
    ),
    "id": ("id", "utt_id", "utterance_id"),
    "start": (*_time_names("onset", "offset", "start", "begin"), "tmin", "xmin"),
    "end": (*_time_names("end", "stop"), "tmax", "xmax"),
    "duration": tuple(f"duration_{unit}".rstrip("_") for unit in _UNITS if unit not in _SAMPLES),
    "language": ("language", "lang", "locale", "language_code"),
    "speaker": ("speaker_id", "speaker", "client_id", "spk_id", "spk", "speaker_name"),
}
_FLEURS = ("sentence number", "audio", "text", "text as scored", "characters", "samples", "gender")
#: LJSpeech's second column. Its third spells numbers out, as they are spoken, and may be empty.
_AS_WRITTEN = "text as written"
_SPEECHBRAIN = ["wav", "start", "stop"]
ROLES = tuple(_ALIASES)
_ADVICE = (
    "A table needs an audio and a text column, such as audio_filepath and text. For other names, pass "
    "'data.columns={audio:NAME,text:NAME}'; without a header, their numbers from 1."
)
#: Names that are a segment's times only together, and only if they hold times.
_TIME_PAIRS = (*zip(_time_names("from"), _time_names("to"), strict=True), ("t0", "t1"), ("in", "out"))
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_AUDIO_NAME = re.compile(rf"\S({'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)
# A file whose first rows are all of another format is refused without reading the rest.
_FOREIGN_ROWS = 20


@dataclass(frozen=True)
class _Columns:
    audio: str
    text: str
    id: str | None = None
    start: str | None = None
    end: str | None = None
    duration: str | None = None
    language: str | None = None
    speaker: str | None = None
    in_frames: bool = False


def read(file: Path, chosen: Mapping[str, str | None], needs_text: bool = True) -> Source:
    wanted = {role: [name] if (name := chosen.get(role)) else usual for role, usual in _ALIASES.items()}
    wanted |= {role: [] for role, name in chosen.items() if name is None}

    def is_header(names: Sequence[str]) -> bool:
        return has_column(names, wanted["audio"]) and (has_column(names, wanted["text"]) or not needs_text)

    table = read_table(file, Layout(is_header, partial(_without_header, chosen), _ADVICE, _AUDIO_NAME))
    top = list(islice(table.rows, _FOREIGN_ROWS))
    rows = chain(top, table.rows)
    objects = [row for _, row in top if isinstance(row, dict)]
    if objects and not is_header(list(objects[0])) and (source := lhotse.read(file, objects[0], rows)):
        return source
    if (names := next((list(row) for row in objects if is_header(list(row))), None)) is None:
        if not top:
            raise InputError(f"{file} has no rows.")
        number, row = top[0]
        fault = row if isinstance(row, str) else f"no audio and text; the row has {some(row, 12) or 'no keys'}"
        raise UnknownColumnsError(f"{file}:{number}: {fault}.\n{_ADVICE}")

    # Times beside audio that lies in the table tell where it was cut from.
    is_cut = any(embedded.is_embedded(cell) for row in objects for cell in row.values())
    wanted |= {role: [] for role in ("start", "end", "duration") if is_cut and role not in chosen}
    wanted |= {} if needs_text else {"text": []}
    timed = [name for name in names if _holds_times(name, objects)]
    if not (is_cut or chosen.keys() & {"start", "end"} or has_column(names, [*wanted["start"], *wanted["end"]])):
        pair = next((pair for pair in _TIME_PAIRS if all(has_column(timed, [name]) for name in pair)), ())
        wanted |= {role: [name] for role, name in zip(("start", "end"), pair, strict=False)}

    @lru_cache(256)
    def columns(names: tuple[str, ...]) -> _Columns:
        found = _find_columns(names, wanted, chosen, is_json="JSON" in table.kind)
        is_speechbrain = [column_key(name or "") for name in (found.audio, found.start, found.end)] == _SPEECHBRAIN
        stops = [row.get(found.end or "") for row in objects]
        return replace(found, in_frames=True) if is_speechbrain and _are_samples(stops) else found

    try:
        first = columns(tuple(names))
    except InputError as error:
        raise InputError(f"{file}: {error}.") from None
    # A row that lacks one of these must not fall back on another column.
    wanted |= {"audio": [first.audio], "text": [first.text] if first.text else []}
    is_nemo = "JSON" in table.kind and column_key(first.audio) == "audiofilepath"
    if not (is_nemo or is_cut or first.start or chosen.keys() & {"start", "end"}):
        _refuse_unread_times(file, timed)
    times = f", from: {first.start}" * bool(first.start) + f", to: {first.end}" * bool(first.end)
    label = f"{_toolkit(file, table.kind, names, first)}{table.kind}; audio: {first.audio}, text: {first.text}{times}"
    found = (row_or_fault(_row, str(file), number, cells, columns) for number, cells in rows)
    source = Source(label + " (in samples)" * first.in_frames, found, file.parent)
    split = file.name.partition(".")[0]
    return replace(source, subfolders=(f"audio/{split}", split, "audio")) if tuple(names) == _FLEURS else source


def _without_header(chosen: Mapping[str, str | None], rows: Sequence[Sequence[str]], gap: str) -> Sequence[str] | None:
    if all((chosen.get(role) or "").isdigit() for role in ROLES[:2]):
        return [str(index + 1) for index in range(usual_width(rows))]
    wide = [row for row in rows if row[1:]]
    if chosen.keys() - {"language", "speaker"} or 2 * len(wide) <= len(rows):
        return None
    if gap == "\t" and 2 * sum(map(_is_of_fleurs, rows)) > len(rows):
        return _FLEURS
    if gap == "|" and (names := _ljspeech_columns(wide)):
        return names
    sides = [list(map(_is_audio, row)) for row in wide]
    if len(sides[0]) == 2 and sum(sides[0]) == 1 and 2 * sides.count(sides[0]) > len(sides):
        return ["audio", "text"] if sides[0][0] else ["text", "audio"]
    return None


def _holds_times(name: str, rows: Sequence[Mapping[str, Any]]) -> bool:
    """In most rows, so that one mistyped time is a bad row."""
    count = 0
    for row in rows:
        with suppress(InputError):
            count += seconds(row.get(name), name) is not None
    return 2 * count > len(rows)


def _refuse_unread_times(file: Path, names: Sequence[str]) -> None:
    """Two columns such as start_frame and end_frame. Their unit is unknown, and whole files would be wrong."""
    for start, end in permutations(names, 2):
        opening = re.sub("start|begin", "|", column_key(start))
        if "|" in opening and opening == re.sub("end|stop", "|", column_key(end)):
            raise InputError(
                f"{file}: {start!r} and {end!r} may be the times of segments. If they are seconds, pass "
                "'data.columns={start:NAME,end:NAME}'; or name them start_ms and end_ms, or start_sample and "
                "end_sample. To take whole files, pass 'data.columns={start:null,end:null}'."
            )


def _is_of_fleurs(row: Sequence[str]) -> bool:
    return len(row) == len(_FLEURS) and row[0].isdecimal() and _is_audio(row[1]) and row[5].isdecimal()


def _ljspeech_columns(rows: Sequence[Sequence[str]]) -> list[str] | None:
    """Other lists of three columns have a speaker in one of them, and only the user can say in which."""
    if any(" " in row[0].strip() and not _is_audio(row[0]) for row in rows) or max(map(len, rows)) > 3:
        return None
    if max(map(len, rows)) == 2:
        return ["audio", "text"]
    sides = [(row[1].lower()[:200], row[2].lower()[:200]) for row in rows if "".join(row[2:])]
    alike = sum(SequenceMatcher(None, one, other, autojunk=False).ratio() > 0.25 for one, other in sides)
    return ["audio", _AS_WRITTEN, "text"] if 2 * alike >= len(sides) else None


def _is_audio(cell: str) -> bool:
    return cell.strip().lower().endswith(SUFFIXES)


def _toolkit(file: Path, kind: str, names: Sequence[str], columns: _Columns) -> str:
    marks = {
        "Common Voice ": has_column(names, ["client_id"]),
        "NeMo ": column_key(columns.audio) == "audiofilepath",
        "SpeechBrain ": column_key(columns.audio) == "wav" and columns.id is not None,
        "Hugging Face audiofolder ": column_key(columns.audio) == "filename"
        and file.name.lower().startswith("metadata."),
        "FLEURS ": tuple(names) == _FLEURS,
        "LJSpeech ": kind == "pipe-separated without a header",
    }
    return next((name for name, fits in marks.items() if fits), "")


def _find_columns(
    names: Sequence[str], wanted: Mapping[str, Sequence[str]], chosen: Mapping[str, str | None], is_json: bool
) -> _Columns:
    found = {role: find_column(names, aliases) for role, aliases in wanted.items()}
    for role in ROLES:
        if found[role] is None and ((wanted[role] and role in ROLES[:2]) or chosen.get(role) or role == ROLES[0]):
            raise InputError(f"no {next(iter(wanted[role]), role)!r}; the row has {some(names, 12) or 'no keys'}")
    audio, text, name, start, end, duration, language, speaker = found.values()
    assert audio
    if is_json and column_key(audio) == "audiofilepath":
        # NeMo knows only offset and duration. Other times tell where a finished clip was cut from.
        start = start if "start" in chosen or column_key(start or "") == "offset" else None
        end = end if "end" in chosen else None
    if "onset" in column_key(start or "") and "end" not in chosen:
        end = end or find_column(names, _time_names("offset"))
    in_frames = column_key(start or "").endswith(_SAMPLES)
    return _Columns(audio, text or "", name, start, end, duration, language, speaker, in_frames)


def _are_samples(stops: Sequence[object]) -> bool:
    """Some recipes write seconds under SpeechBrain's names for samples. Those are small, or have a fraction."""
    texts = [str(stop).strip() for stop in stops if stop]
    return all(text.isdecimal() for text in texts) and not 0 < max(map(float, texts), default=0) < 1000


def _time(cells: Mapping[str, Any], column: str | None) -> float | None:
    """In seconds, from the unit that the column's name gives. Samples stay samples."""
    if column is None or (time := seconds(cells[column], column)) is None:
        return None
    unit, cell = column_key(column), cells[column]
    if unit.endswith(_MILLISECONDS + _SAMPLES) and isinstance(cell, str) and _THOUSANDS.fullmatch(cell):
        raise InputError(f"{column!r} is {cell}, which may be thousands; write it as a whole number without separators")
    return time / 1000 if unit.endswith(_MILLISECONDS) else time


def _row(file: str, number: int, cells: dict[str, Any] | str, columns_of: Callable[[tuple[str, ...]], _Columns]) -> Row:
    if isinstance(cells, str):
        raise InputError(cells)
    columns = columns_of(tuple(cells))
    inner = cells[columns.audio]
    name = content = None
    if embedded.is_embedded(inner):
        content, path, name = embedded.unpack(inner)
        name = name or f"{os.path.basename(file)}:{number}"
        cells = cells | {columns.audio: path}
    elif isinstance(inner, dict):  # SpeechBrain's {"file", "start", "stop"}, or Hugging Face's {"path"}
        cells = cells | {columns.audio: inner.get("file", inner.get("path"))}
    row = Row(file, number, text_of(cells, columns.audio), text_of(cells, columns.text) if columns.text else "", name)
    row.embedded = (content, columns.audio) if content else None
    row.language = name_in(cells[columns.language]) if columns.language else ""
    row.speaker = name_in(cells[columns.speaker]) if columns.speaker else ""
    if not row.text and _AS_WRITTEN in cells:
        row.text = text_of(cells, _AS_WRITTEN)
    if not row.audio.strip():
        raise InputError(f"{columns.audio!r} is empty")
    row.if_empty = "" if row.text.strip() else f"{file}:{number}: {columns.text!r} is empty"
    refuse_command(row.audio)
    if columns.id and cells[columns.id] not in (None, ""):
        row.id = str(cells[columns.id])
    if isinstance(inner, dict) and "stop" in inner:
        _set_times(row, {"start": None} | inner, _Columns("", "", start="start", end="stop", in_frames=True))
    elif columns.start or columns.end:
        _set_times(row, cells, columns)
    return row


def _set_times(row: Row, cells: Mapping[str, Any], columns: _Columns) -> None:
    start, row.end = _time(cells, columns.start), _time(cells, columns.end)
    # A duration on its own cuts nothing: manifests often have it wrong.
    duration = _time(cells, columns.duration) if start is not None else None
    row.start = start or 0
    if columns.in_frames and (row.end is not None or row.start):
        row.in_frames = True
        row.end = None if row.end == row.start else row.end
    if row.end is not None:
        row.duration = duration
    elif duration is not None and not columns.in_frames:
        row.end = row.start + duration
