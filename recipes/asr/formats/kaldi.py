"""A Kaldi data folder: wav.scp, text, and any segments."""

import re
from collections.abc import Iterator
from pathlib import Path

from ....core.errors import InputError, located
from ...common.data.text_files import TextFile, check_text
from .rows import Row, Source, refuse_command, row_or_fault, seconds, side_of

FILES = ("wav.scp", "text", "segments", "utt2spk")
_SIDES = "reco2file_and_channel"


def find(folder: Path, name: str) -> Path | None:
    return next((file for file in (folder / name, folder / f"{name}.gz") if file.is_file()), None)


def read(folder: Path) -> Source:
    recordings, text, segments = (find(folder, name) for name in FILES[:3])
    if recordings is None or text is None:
        raise InputError(f"{folder} is a Kaldi folder without {'text' if recordings else 'wav.scp'}. Add that file.")
    return Source(f"Kaldi folder{' with segments' if segments else ''}", _rows(recordings, text, segments), folder)


def read_recordings(scp: Path) -> Source:
    """Whole, for a job that needs no text."""

    def whole(file: str, number: int, name: str, audio: str) -> Row:
        refuse_command(audio)
        return Row(file, number, audio, "", name)

    return Source("Kaldi recordings", (row_or_fault(whole, str(scp), *line) for line in keyed_lines(scp)), scp.parent)


def keyed_lines(file: Path) -> Iterator[tuple[int, str, str]]:
    """Line number, first word, and the rest."""
    for number, line in TextFile(file).lines():
        key, *rest = line.split(maxsplit=1)
        yield number, key, rest[0] if rest else ""


def _index(file: Path) -> dict[str, tuple[int, str]]:
    entries: dict[str, tuple[int, str]] = {}
    for number, key, value in keyed_lines(file):
        if entries.setdefault(key, (number, value))[1] != value:
            raise InputError(f"{file}:{number}: {key} is also on line {entries[key][0]}, with another value. Keep one.")
    return entries


def _speakers(folder: Path) -> dict[str, str]:
    """Utterance -> speaker. Where speakers are unknown, Kaldi has each utterance stand for its own."""
    if file := find(folder, "utt2spk"):
        found = {name: speaker for name, (_, speaker) in _index(file).items()}
    elif file := find(folder, "spk2utt"):
        found = {name: speaker for _, speaker, names in keyed_lines(file) for name in names.split()}
    else:
        found = {}
    return {name: speaker for name, speaker in found.items() if speaker != name}


def _rows(scp: Path, text: Path, segments: Path | None) -> Iterator[Row | str]:
    recordings = _index(scp)
    sides = _index(file) if (file := find(scp.parent, _SIDES)) else {}
    speakers = _speakers(scp.parent)
    listing = str(segments or scp)
    utterances = _index(segments) if segments else recordings
    for number, name, transcript in keyed_lines(text):
        where = f"{text}:{number}"
        try:
            if (entry := utterances.pop(name, None)) is None:
                raise InputError(f"{name} is not in {Path(listing).name}, or has a transcript on an earlier line")
            check_text(transcript, "the transcript")
            row = Row(listing, entry[0], entry[1], transcript, name, if_empty=f"{where}: the transcript is empty")
            row.speaker = speakers.get(name, "")
            where = f"{listing}:{entry[0]}"
            recording = name
            if segments:
                recording = _apply_segment(row, entry[1].split())
                if recording not in recordings:
                    raise InputError(f"wav.scp has no recording {recording!r}")
                where = f"{scp}:{recordings[recording][0]}"
                row.audio = recordings[recording][1]
            refuse_command(row.audio)
            if row.channel is None and recording in sides:
                with located(_SIDES):
                    row.channel = side_of((sides[recording][1].split() or [""])[-1])
                row.is_side = True
            if re.search(r":\d+$", row.audio):
                raise InputError("the audio lies inside a Kaldi archive; unpack it with wav-copy")
            yield row
        except InputError as error:
            yield f"{where}: {error}"
    for name, (number, _) in utterances.items():
        yield f"{listing}:{number}: {name} has no transcript in {text.name}"


def _apply_segment(row: Row, fields: list[str]) -> str:
    if len(fields) not in (1, 3, 4):
        raise InputError("a segment is written UTTERANCE RECORDING START END")
    if len(fields) > 1:
        row.start = seconds(fields[1], "start") or 0
        row.end = None if re.fullmatch(r"-1([.,]0*)?", fields[2]) else seconds(fields[2], "end")
    if len(fields) > 3:
        row.is_side = fields[3].isalpha()
        row.channel = side_of(fields[3]) if row.is_side else int(seconds(fields[3], "channel") or 0)
    return fields[0]
