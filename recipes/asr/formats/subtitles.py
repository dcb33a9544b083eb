"""Recordings with SRT or WebVTT files beside them. Each cue is a segment."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress, pairwise
from pathlib import Path

from ....core.errors import InputError
from ...common.data.text_files import TextFile, check_text
from ..audio import SUFFIXES
from . import markup
from .language_tags import language_of
from .rows import Dropped, Row, Source, folded, seconds

KINDS = (".srt", ".vtt")
_TIME = r"\d{1,6}(?::\d\d?){1,2}(?:[.,]\d+)?"
_TIMING = re.compile(rf"({_TIME})\s*-+>\s*({_TIME})(?:\s.*)?")
#: What players read in a file's name beside its language. After a language, "hi" is for the hearing impaired.
_FLAGS = ("sdh", "cc", "default", "auto", "forced")
_NO_SPEECH = re.compile(r"\([^()]*\)|\W")
#: Cues that share more seconds than this are spoken at once, so neither's text is all that is heard.
_MOST_OVERLAP = 0.5
_SHORTEST_CUE = 0.1
#: No model takes a longer clip, so a recording past it can only be meant to be cut.
_LONGEST_CLIP = 60


def pairs(parent: str, files: Sequence[str]) -> list[tuple[Path, str | None, str]]:
    """Each subtitle file of one folder, with its recording and any language, as in talk.fr.srt."""
    recordings: dict[str, str] = {}
    for name in reversed([name for name in files if name.lower().endswith(SUFFIXES)]):
        recordings |= dict.fromkeys([folded(name), folded(os.path.splitext(name)[0])], name)
    return [(Path(parent, name), *_match(name, recordings)) for name in files if name.lower().endswith(KINDS)]


def _match(name: str, recordings: Mapping[str, str]) -> tuple[str | None, str]:
    """The recording and the language. Only languages and flags may follow the recording's name."""
    stem = folded(os.path.splitext(name)[0])
    language = ""
    while stem not in recordings:
        stem, _, part = stem.rpartition(".")
        if not (stem and (part in _FLAGS or language_of(part))):
            return None, ""
        language = language if part in _FLAGS else part
    return recordings[stem], language


def runs_long(file: Path) -> bool:
    with suppress(InputError):
        return any(isinstance(cue, Row) and cue.start > _LONGEST_CLIP for cue in _cues(file, "", ""))
    return False


def read(folder: Path, found: Sequence[tuple[Path, str | None, str]], recordings: Sequence[Path] = ()) -> Source:
    """``recordings`` are all that were meant, with subtitles or not."""

    def rows() -> Iterator[Row | str]:
        taken: dict[Path, tuple[Path, str]] = {}
        for file, recording, language in found:
            if recording is None:
                yield f"{file}:1: it has no recording of its name beside it"
            elif folded(file.stem).endswith(".forced"):
                yield Dropped(f"{file}:1: forced subtitles translate what is said")
            elif (first := taken.setdefault(file.with_name(recording), (file, language)))[0] == file:
                yield from _of_file(file, os.path.relpath(file.with_name(recording), folder), language)
            elif language_of(first[1]) == language_of(language):
                yield Dropped(f"{file}:1: {first[0].name} is read in its place")
            else:
                yield f"{file}:1: {first[0].name} has the same recording; keep only the language that is spoken"
        yield from (Dropped(f"{path}: it has no subtitles") for path in recordings if path not in taken)

    return Source("recordings with subtitles", rows(), folder, ())


def _of_file(file: Path, recording: str, language: str) -> Iterator[Row | str]:
    try:
        cues = list(_cues(file, recording, language))
    except InputError as error:
        yield str(error)
        return
    yield from (cue for cue in cues if isinstance(cue, str))
    rows = sorted((cue for cue in cues if isinstance(cue, Row)), key=lambda row: row.start)
    clashes: dict[int, int] = {}
    reaching = None
    for row in rows:
        if reaching and min(reaching.end or 0, row.end or 0) - row.start > _MOST_OVERLAP:
            clashes |= {row.line: reaching.line, reaching.line: row.line}
        reaching = max(reaching or row, row, key=lambda cue: cue.end or 0)
    for row in rows:
        other = clashes.get(row.line)
        yield Dropped(f"{file}:{row.line}: the cue overlaps that of line {other}") if other else row
    if not cues:
        yield f"{file}:1: it has no cue; one begins with a line such as 00:00:01,000 --> 00:00:03,500"


def _cues(file: Path, recording: str, language: str) -> Iterator[Row | str]:
    lines = [line for _, line in TextFile(file).all_lines()]
    starts = [index for index, line in enumerate(lines) if "-->" in line or _TIMING.fullmatch(line.strip())]
    bodies = [_body(lines[start + 1 : end], end == len(lines)) for start, end in pairwise([*starts, len(lines)])]
    shown = _unrolled([[plain for line in body for plain in markup.plain_lines(line)] for body in bodies])
    for start, body, words in zip(starts, bodies, markup.spoken_cues(shown), strict=True):
        where = f"{file}:{start + 1}"
        try:
            if not (timing := _TIMING.fullmatch(lines[start].strip())):
                raise InputError(f"the times are written 00:00:01,000 --> 00:00:03,500, not {lines[start]!r:.60}")
            check_text("".join(body), "the cue")
        except InputError as error:
            yield f"{where}: {error}"
            continue
        begin, end = (seconds(time, "time") or 0 for time in timing.groups())
        if end - begin < _SHORTEST_CUE:
            yield Dropped(f"{where}: the cue lasts under {_SHORTEST_CUE} s")
        elif _NO_SPEECH.sub("", words):
            row = Row(str(file), start + 1, recording, words, None, begin, end, language=language, is_cue=True)
            row.had_markup = "".join(body).replace(" ", "") != words.replace(" ", "")
            yield row
        else:
            yield Dropped(f"{where}: the cue has no speech")


def _unrolled(bodies: list[list[str]]) -> list[list[str]]:
    """Automatic captions show the last line again above the next."""
    repeats = [bool(one) and one[-1:] == other[:1] for one, other in pairwise([[], *bodies])]
    rolls = 2 * sum(repeats) >= len(bodies) and any(body[1:] for body in compress(bodies, repeats))
    return [body[1:] if rolls and is_repeat else body for is_repeat, body in zip(repeats, bodies, strict=True)]


def _body(lines: Sequence[str], is_last: bool) -> list[str]:
    """The cue's own lines among those between two timings. After a blank line come notes, and the next cue's name."""
    first, *later = (block.strip().split("\n") for block in re.split(r"\n[ \t]*\n", "\n".join(["", *lines]).rstrip()))
    later = [block for block in later if not re.match(r"(NOTE|STYLE|REGION)\b", block[0])]
    own = [line for block in (first, *later) for line in block if line.strip()]
    has_name = bool(later) and bool(lines[-1].strip())
    has_number = bool(own) and own[-1].strip().isdecimal() and bool(lines[-1].strip() or later)
    return own[:-1] if not is_last and (has_name or has_number) else own
