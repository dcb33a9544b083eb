"""A corpus in any format as checked examples."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path

from ....core.errors import InputError, some
from ...common.data.corpus import Reading
from ...common.data.tables import chosen_columns
from ..audio import Clip, Prober
from ..audio.probing import PastTheEndError
from .detect import open_audio, open_source
from .locating import Locator
from .rows import COMMAND_ADVICE, Dropped, Row, Source
from .table import ROLES

log = logging.getLogger(__name__)

#: So many rows decide which folder relative paths start from.
_SAMPLE = 100
_LONGEST_PATH = 1000
_NO_TEXT = re.compile(r"(transcript|') is empty$")
_PATH_ADVICE = (
    "Relative paths were tried from the manifest's folder, its clips/ and wavs/, the folders above it and the "
    "working folder. If the audio is elsewhere, pass data.root=FOLDER."
)


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    text: str
    clip: Clip
    file: str = ""
    line: int = 0
    #: As the model knows it. Empty for the run's own.
    language: str = ""
    set_name: str = ""
    #: As the corpus names them. Empty where it does not.
    speaker: str = ""

    @property
    def target(self) -> str:
        return self.text

    @property
    def source(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""

    @property
    def name(self) -> tuple[object, ...]:
        return os.path.basename(self.clip.path), self.clip.start, self.clip.frames

    @property
    def identity(self) -> object:
        return os.path.abspath(self.clip.path), self.clip.start, self.clip.channel


@dataclass(frozen=True)
class Limits:
    """What the model can take. ``check_text`` raises InputError for a transcript that it cannot."""

    seconds: float
    check_text: Callable[[str], object]
    keep_empty: bool = False
    #: Gives the model's code for a row's language, or "" to ignore it.
    language: Callable[[str], str] = lambda written: ""
    #: Without it all text is ignored, and audio of any length is cut to fit.
    needs_text: bool = True


def open_rows(path: Path, columns: object = None, needs_text: bool = True) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return (open_source if needs_text else open_audio)(path, chosen_columns(columns, ROLES))


def read_manifest(path: Path, limits: Limits, columns: object = None, root: str | None = None) -> Reading[Example]:
    source = open_rows(path, columns, limits.needs_text)
    top = list(islice(source.rows, _SAMPLE))
    if not top:
        raise InputError(f"{path} has no rows.")
    locator = Locator(
        source, [row.audio for row in top if isinstance(row, Row) and len(row.audio) <= _LONGEST_PATH], root
    )
    reading = Reading[Example](source.format)
    for found in _examples(chain(top, source.rows), locator, limits):
        if isinstance(found, str):
            (reading.dropped if isinstance(found, Dropped) else reading.faults).append(found)
        else:
            reading.examples.append(found)
    if any("commands are never run" in fault for fault in reading.faults):
        reading.advice = COMMAND_ADVICE
    elif not reading.examples and any(fault.endswith("does not exist") for fault in reading.faults):
        reading.advice = _PATH_ADVICE
    elif any(_NO_TEXT.search(fault) for fault in reading.faults):
        reading.advice = (
            "If the rows without text are clips of noise, data.keep_empty=true keeps them, to teach silence."
        )
    return reading


class _MisfitError(InputError):
    """A segment is too short or too long."""


def _clip_of(row: Row, locator: Locator, prober: Prober, limits: Limits) -> Clip:
    if "://" in row.audio:
        raise InputError(f"{row.audio:.100} is an address, and nothing is downloaded; list a local file")
    if len(row.audio) > _LONGEST_PATH:
        raise InputError(f"the audio is {len(row.audio)} characters, and so no path; save it as a file")
    path = locator.find(row.audio)
    channel = None if row.is_side and prober.clip(path).channels == 1 else row.channel
    clip = prober.clip(path, row.start, row.end, channel, row.in_frames)
    if row.end is not None and clip.seconds < 0.01:
        raise _MisfitError(f"the segment has only {clip.frames} samples; check the unit of its times")
    if clip.seconds > limits.seconds and limits.needs_text:
        raise _MisfitError(
            f"{clip.path} lasts {clip.seconds:.2f} s, past the model's {limits.seconds:g} s window; "
            "split it, or give rows an offset and a duration"
        )
    return clip


def _cut(clip: Clip, limits: Limits) -> list[Clip]:
    count = math.ceil(clip.seconds / limits.seconds)
    borders = [clip.start + clip.frames * number // count for number in range(count + 1)]
    return [replace(clip, start=start, frames=end - start) for start, end in pairwise(borders)]


def _examples(rows: Iterator[Row | str], locator: Locator, limits: Limits) -> Iterator[Example | str]:
    prober = Prober()
    doubtful = []
    for row in rows:
        if isinstance(row, str):
            yield row
            continue
        if limits.needs_text and not (row.text.strip() or limits.keep_empty):
            yield row.if_empty or f"{row.file}:{row.line}: the transcript is empty"
            continue
        try:
            clip = _clip_of(row, locator, prober, limits)
            limits.check_text(row.text)
        except InputError as error:
            is_usual = row.is_cue and isinstance(error, PastTheEndError | _MisfitError)
            yield (Dropped if is_usual else str)(f"{row.file}:{row.line}: {error}")
            continue
        if row.duration is not None and abs(row.duration - clip.seconds) > 0.1:
            doubtful.append(f"{row.file}:{row.line} ({clip.seconds:g} s against {row.duration:g})")
        name = row.id or (
            f"{row.audio}@{clip.start / clip.rate if row.in_frames else row.start:g}" if row.start else row.audio
        )
        if limits.needs_text:
            language = row.language and limits.language(row.language)
            yield Example(name, row.text, clip, row.file, row.line, language, speaker=row.speaker)
        else:
            yield from (
                Example(f"{name}#{n}", "", piece, row.file, row.line, speaker=row.speaker)
                for n, piece in enumerate(_cut(clip, limits))
            )
    if doubtful:
        log.warning(
            "In %d rows the start and end, which are used, disagree with the duration: %s. "
            "To take whole files, pass 'data.columns={start:null,end:null}'.",
            *(len(doubtful), some(doubtful, 2)),
        )
