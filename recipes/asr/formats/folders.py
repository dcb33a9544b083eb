"""Corpora that are a tree of files: LibriSpeech, and clips with a transcript beside each."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from ....core.errors import InputError, some
from ...common.data.text_files import TextFile, check_text
from ...common.text.spacing import join_text
from ..audio import SUFFIXES
from .kaldi import keyed_lines
from .rows import Row, Source

log = logging.getLogger(__name__)

CHAPTER = ".trans.txt"
CLIPS_WITH_TEXT = "clips with a .txt or .lab beside each"
NO_TRANSCRIPT = "it has no .txt or .lab beside it"
# Audacity writes seconds with a fraction, and HTK ten-millionths of one.
_TIMED = re.compile(r"(\d+[.,]\d+\s+\d+[.,]\d+|\d+\s+\d{5,})\s+\S")
_TRANSCRIPTS = (".txt", ".lab")


def walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder below with its files, sorted. Links are followed once, and hidden names passed over."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith((".", "__MACOSX")))
        if is_new:
            yield parent, sorted(name for name in files if not name.startswith("."))


def librispeech(folder: Path, chapters: Iterable[Path]) -> Source:
    def rows() -> Iterator[Row | str]:
        for chapter in chapters:
            place = chapter.parent.relative_to(folder)
            file = str(chapter)
            for number, name, text in keyed_lines(chapter):
                yield _checked(Row(file, number, str(place / name), text, name, speaker=name.partition("-")[0]))

    return Source("LibriSpeech", rows(), folder, ())


def has_transcripts(files: Iterable[str]) -> bool:
    return any(clips and texts for clips, texts in _by_stem(files).values())


def transcripts_in(folder: Path) -> dict[str, str]:
    """The name of each audio file that has a transcript beside it -> that file's name. A .txt comes before a .lab."""
    found = _by_stem(sorted(os.listdir(folder))).values()
    return {clip: texts[-1] for clips, texts in found for clip in clips if texts}


def clips_with_text(folder: Path) -> Source:
    def rows() -> Iterator[Row | str]:
        lone = []
        for parent, files in walk(folder):
            for clips, texts in _by_stem(files).values():
                lone += [] if clips else texts
                for clip in clips:
                    yield _with_text(os.path.relpath(Path(parent, clip), folder), Path(parent), clips, texts)
        if lone:
            log.warning("%d text files have no clip of their name, and are left out: %s", len(lone), some(lone, 3))

    return Source(CLIPS_WITH_TEXT, rows(), folder, ())


def _by_stem(files: Iterable[str]) -> dict[str, tuple[list[str], list[str]]]:
    """Name -> its clips and its transcripts. A transcript of a.wav is a.txt or a.wav.txt."""
    found: dict[str, tuple[list[str], list[str]]] = {}
    for file in files:
        stem, suffix = os.path.splitext(unicodedata.normalize("NFC", file))
        if is_text := suffix.lower() in _TRANSCRIPTS:
            stem = os.path.splitext(stem)[0] if stem.lower().endswith(SUFFIXES) else stem
        if is_text or suffix.lower() in SUFFIXES:
            found.setdefault(stem, ([], []))[is_text].append(file)
    return found


def _with_text(clip: str, parent: Path, clips: list[str], texts: list[str]) -> Row | str:
    where = parent / os.path.basename(clip)
    if not texts:
        return f"{where}: {NO_TRANSCRIPT}"
    if where.name != clips[0]:
        return f"{where}: its transcript already belongs to {clips[0]}; keep one clip"
    try:
        found = [[line for _, line in TextFile(parent / text).lines()] for text in texts]
    except InputError as error:
        return str(error)
    if found[0] and all(map(_TIMED.match, found[0])):
        return f"{parent / texts[0]}:1: it holds timed labels, not a transcript; put them in a table with start and end"
    if len(contents := {join_text(lines) for lines in found}) > 1:
        return f"{where}: {' and '.join(texts)} differ; keep one"
    return _checked(Row(str(parent / texts[0]), 1, clip, contents.pop()))


def _checked(row: Row) -> Row | str:
    try:
        check_text(row.text, "the transcript")
    except InputError as error:
        return f"{row.file}:{row.line}: {error}"
    return row
