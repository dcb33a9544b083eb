"""A corpus in any format as checked examples."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path

from ....core.errors import InputError
from ...common.cli.console import progress
from ...common.data.corpus import Reading
from ...common.data.tables import chosen_columns
from ..audio import Clip, Prober
from ..audio.probing import PastTheEndError
from . import folders, markup
from .detect import label_command, open_audio, open_source
from .embedded import Copies
from .locating import Locator
from .rows import COMMAND_ADVICE, Dropped, Row, Source
from .table import ROLES

log = logging.getLogger(__name__)

#: So many rows decide which folder relative paths start from.
_SAMPLE = 100
_LONGEST_PATH = 1000
#: How a fault reads -> how to mend it.
_ADVICE = {
    "commands are never run": COMMAND_ADVICE,
    "the same audio with another text": (
        "If the rows are segments, give each its start and end, under those names or with "
        "'data.columns={start:NAME,end:NAME}'. Otherwise keep one text for each file."
    ),
    "disagree with its duration": (
        "To go by the start and end, pass 'data.columns={duration:null}'. "
        "To take whole files, pass 'data.columns={start:null,end:null}'."
    ),
    "has no language": (
        "To take all rows as a language that the model has, such as the nearest to theirs, "
        "pass data.language=CODE 'data.columns={language:null}'."
    ),
    "(transcript|') is empty$": (
        "If the rows without text are clips of noise, data.keep_empty=true keeps them, to teach silence."
    ),
}
_TOO_LONG = "cut it into segments"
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
    #: Gives the model's code for a row's language, or "" to ignore it. Raises InputError for one that it lacks.
    language: Callable[[str], str] = lambda written: ""
    #: Without it all text is ignored, and audio of any length is cut to fit.
    needs_text: bool = True


def open_rows(path: Path, columns: object = None, needs_text: bool = True) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return (open_source if needs_text else open_audio)(path, chosen_columns(columns, ROLES))


def read_manifest(
    path: Path, limits: Limits, columns: object = None, root: str | None = None, copies: Copies | None = None
) -> Reading[Example]:
    source = open_rows(path, columns, limits.needs_text)
    top = list(islice(source.rows, _SAMPLE))
    if not top:
        raise InputError(f"{path} has no rows.")
    locator = Locator(
        source, [row.audio for row in top if isinstance(row, Row) and len(row.audio) <= _LONGEST_PATH], root
    )
    rows = _without(chain(top, source.rows), chosen_columns(columns, ROLES))
    reading = Reading[Example](source.format)
    prober = Prober()
    listed = _listed(_as_spoken(rows, path, limits) if limits.needs_text else rows, copies or Copies(), prober)
    prober.learn(locator.find(row.audio) for row in listed if isinstance(row, Row) and len(row.audio) <= _LONGEST_PATH)
    for found in _examples(listed, locator, prober, limits):
        if isinstance(found, str):
            (reading.dropped if isinstance(found, Dropped) else reading.faults).append(found)
        else:
            reading.examples.append(found)
    advice = [text for cause, text in _ADVICE.items() if any(map(re.compile(cause).search, reading.faults))]
    if not reading.examples and any(fault.endswith("does not exist") for fault in reading.faults):
        advice.append(_PATH_ADVICE)
    is_long = any(_TOO_LONG in fault for fault in reading.faults)
    if is_long or any(fault.endswith(folders.NO_TRANSCRIPT) for fault in reading.faults):
        command = label_command("audio" if source.format == folders.CLIPS_WITH_TEXT else "data.train", path)
        advice.append(f"To have a model cut long recordings and their text, and label audio that has none: {command}")
    reading.advice = "\n".join(advice)
    return reading


def _without(rows: Iterator[Row | str], columns: Mapping[str, str | None]) -> Iterator[Row | str]:
    """data.columns can ignore languages and speakers in any format, not only in tables."""
    ignored = [role for role in ("language", "speaker") if columns.get(role, "") is None]
    for row in rows:
        for role in ignored if isinstance(row, Row) else ():
            setattr(row, role, "")
        yield row


def _as_spoken(rows: Iterator[Row | str], path: Path, limits: Limits) -> Iterator[Row | str]:
    count = 0
    first = ""
    for row in rows:
        if isinstance(row, Row) and ((text := markup.spoken(row.text)) != row.text or row.had_markup):
            count += 1
            first = first or f"{row.file}:{row.line}, which now reads {text!r:.80}"
            row.text = text
            if not (text or limits.keep_empty):
                yield Dropped(f"{row.file}:{row.line}: the transcript has no speech")
                continue
        yield row
    if count:
        log.info("%s: took what nobody says out of %d transcripts. The first is %s.", path, count, first)


def _listed(rows: Iterator[Row | str], copies: Copies, prober: Prober) -> list[Row | str]:
    """All of them, without the audio that lies in any."""
    listed = []
    with progress("reading rows", None) as update:
        for row in rows:
            if isinstance(row, Row) and row.embedded:
                copies.place(row, prober)
            listed.append(row)
            update(len(listed), "")
    return listed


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
    if row.duration is not None:
        _check_duration(row, clip, prober.clip(path))
    if row.end is not None and clip.seconds < 0.01:
        raise _MisfitError(f"the segment has only {clip.frames} samples; check the unit of its times")
    if clip.seconds > limits.seconds and limits.needs_text:
        raise _MisfitError(
            f"{clip.path} lasts {clip.seconds:.2f} s, past the model's {limits.seconds:g} s window; {_TOO_LONG}"
        )
    return clip


def _check_duration(row: Row, clip: Clip, whole: Clip) -> None:
    """It may be the segment's or the recording's. If it is both, the times tell where the file was cut from."""
    assert row.duration is not None and row.end is not None
    tolerance = 1 if row.duration == round(row.duration) else 0.1  # whole seconds may be rounded
    span = (row.end - row.start) / (clip.rate if row.in_frames else 1)
    fits_clip, fits_span, fits_file = (abs(row.duration - s) < tolerance for s in (clip.seconds, span, whole.seconds))
    if not fits_clip and fits_span == fits_file:
        raise InputError(f"the row's times give {clip.seconds:g} s, and disagree with its duration, {row.duration:g}")


def _cut(clip: Clip, limits: Limits) -> list[Clip]:
    count = math.ceil(clip.seconds / limits.seconds)
    borders = [clip.start + clip.frames * number // count for number in range(count + 1)]
    return [replace(clip, start=start, frames=end - start) for start, end in pairwise(borders)]


def _examples(rows: Sequence[Row | str], locator: Locator, prober: Prober, limits: Limits) -> Iterator[Example | str]:
    examples = []
    #: A file and a channel -> the examples that have no end, and so take all the rest of it.
    endless: dict[object, list[Example]] = {}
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
            language = row.language and limits.language(row.language)
        except InputError as error:
            is_usual = row.is_cue and isinstance(error, PastTheEndError | _MisfitError)
            yield (Dropped if is_usual else str)(f"{row.file}:{row.line}: {error}")
            continue
        name = row.id or (
            f"{row.audio}@{clip.start / clip.rate if row.in_frames else row.start:g}" if row.start else row.audio
        )
        example = Example(name, row.text, clip, row.file, row.line, language, speaker=row.speaker)
        if not limits.needs_text:
            pieces = enumerate(_cut(clip, limits))
            yield from (replace(example, id=f"{name}#{n}", text="", clip=piece, language="") for n, piece in pieces)
            continue
        examples.append(example)
        if row.end is None:
            endless.setdefault((os.path.normpath(clip.path), clip.channel), []).append(example)
    faults = {id(example): fault for group in endless.values() if group[1:] for example, fault in _clashes(group)}
    yield from (faults.get(id(example), example) for example in examples)


def _clashes(group: Sequence[Example]) -> Iterator[tuple[Example, str]]:
    """At most one text can be all that is said in a recording. Case and punctuation may differ."""
    words = ["".join(filter(str.isalnum, example.text.casefold())) for example in group]
    if other := next((example for example, own in zip(group, words, strict=True) if own != words[0]), None):
        for example, own in zip(group, words, strict=True):
            rival = other if own == words[0] else group[0]
            yield example, f"{example.source}: {rival.source} gives the same audio with another text, and no end time"
