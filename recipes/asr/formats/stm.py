"""NIST's segment time marks, as TED-LIUM and the telephone corpora have them."""

import re
from collections.abc import Sequence
from pathlib import Path

from ....core.errors import InputError
from ...common.data.text_files import TextFile, check_text
from .rows import Dropped, Row, Source, row_or_fault, seconds, side_of

_LABELS = re.compile(r"<[^<>\s]*,[^<>\s]*>|<[A-Za-z]?>|<NA>|<F\d_[MF]>")
_NOT_SPEECH = re.compile("ignore_time_segment_in_scoring|inter_segment_gap|excluded_region", re.IGNORECASE)
#: TED-LIUM tells which of a word's pronunciations is heard, as in the(2).
_PRONUNCIATION = re.compile(r"(?<=[^\W\d])\(\d\)")


def read(files: Sequence[Path]) -> Source:
    lines = ((str(file), number, line) for file in files for number, line in TextFile(file).lines())
    rows = (row_or_fault(_row, file, number, line.split()) for file, number, line in lines if line[:2] != ";;")
    return Source("STM", rows, files[0].parent, ("../sph", "../wav", "../audio", "sph", "wav", "audio"))


def _row(file: str, number: int, fields: list[str]) -> Row | str:
    if len(fields) < 5:
        raise InputError("a row is written RECORDING CHANNEL SPEAKER START END [<LABELS>] TEXT")
    recording, channel, speaker, start, end, *words = fields
    text = " ".join(words[1:] if words and _LABELS.fullmatch(words[0]) else words)
    check_text(text, "the transcript")
    if not text or _NOT_SPEECH.search(f"{speaker} {text}"):
        return Dropped(f"{file}:{number}: the segment is not to be scored")
    span = seconds(start, "start") or 0, seconds(end, "end")
    text = _PRONUNCIATION.sub("", text)
    return Row(file, number, recording, text, None, *span, side_of(channel), is_side=True, is_cue=True, speaker=speaker)
