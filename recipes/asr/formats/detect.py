"""Which format a file or a folder is in."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ....core.errors import InputError, some
from ...common.cli.commands import recipe_command, shortest_path
from ...common.cli.overrides import argument
from ...common.data.tables import UnknownColumnsError
from ...common.data.text_files import TextFile
from ..audio import SUFFIXES
from . import folders, kaldi, stm, subtitles, table
from .rows import Row, Source

_TABLES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx")
Columns = Mapping[str, str | None]


def open_source(path: Path, columns: Columns) -> Source:
    if path.is_dir():
        return _folder(path, columns)
    name = path.name.removesuffix(".gz")
    if path.name.lower().endswith(SUFFIXES):
        raise InputError(f"{path} is an audio file. To make a corpus of it: {label_command('audio', path)}")
    if name == kaldi.FILES[0] or (name in kaldi.FILES and kaldi.find(path.parent, kaldi.FILES[0])):
        return kaldi.read(path.parent)
    if path.name.endswith(folders.CHAPTER):
        return folders.librispeech(path.parent, [path])
    if name.lower().endswith(".stm"):
        return stm.read([path])
    if path.name.lower().endswith(subtitles.KINDS):
        beside = subtitles.pairs(str(path.parent), sorted(os.listdir(path.parent)))
        return subtitles.read(path.parent, [pair for pair in beside if pair[0].name == path.name])
    return table.read(path, columns)


def open_audio(path: Path, columns: Columns) -> Source:
    """For a job that needs no text: a recording, all those in a folder, or any corpus."""
    files = [path] if path.name.lower().endswith(SUFFIXES) and path.is_file() else []
    if path.is_dir() and (listing := kaldi.find(path, kaldi.FILES[0])):
        return kaldi.read(path) if kaldi.find(path, "text") else kaldi.read_recordings(listing)
    if path.is_dir():
        found = (Path(parent, name) for parent, names in folders.walk(path) for name in names)
        files = [file for file in found if file.name.lower().endswith(SUFFIXES)]
    if files:
        folder = path if path.is_dir() else path.parent
        return Source("audio", (Row(str(f), 1, str(f.relative_to(folder)), "") for f in files), folder, ())
    try:
        return open_source(path, columns)
    except UnknownColumnsError:
        lines = [] if path.suffix.lower() not in (".txt", ".lst", ".csv", ".tsv") else list(TextFile(path).lines())
        if lines and all(re.fullmatch(r"[^,;|\t]+", line) and line.lower().endswith(SUFFIXES) for _, line in lines[1:]):
            named = ((number, line) for number, line in lines if line.lower().endswith(SUFFIXES))  # not any header
            return Source("list of audio", (Row(str(path), number, line, "") for number, line in named), path.parent)
        return table.read(path, columns, needs_text=False)


def label_command(key: str, path: Path) -> str:
    return f"{recipe_command('asr', 'label')} {argument(key, shortest_path(path))} out=labels.jsonl"


def _folder(folder: Path, columns: Columns) -> Source:
    manifests: list[Path] = []
    chapters: list[Path] = []
    cued = []
    marks = []
    recordings = []
    shards = []
    has_transcripts = False
    for parent, files in folders.walk(folder):
        tables = _tables_among(files)
        metadata = [name for name in tables if name.lower().startswith("metadata.")]
        is_kaldi = kaldi.find(Path(parent), kaldi.FILES[0]) is not None
        if Path(parent) == folder and (is_kaldi or len(metadata) == 1):
            # It may be about something else. If the folder has nothing better, it is read again below.
            with suppress(UnknownColumnsError):
                return kaldi.read(folder) if is_kaldi else table.read(folder / metadata[0], columns)
        manifests += [Path(parent)] if is_kaldi else [Path(parent, name) for name in metadata or tables]
        chapters += [Path(parent, name) for name in files if name.endswith(folders.CHAPTER)]
        cued += (own := subtitles.pairs(parent, files))
        marks += [Path(parent, name) for name in files if name.lower().endswith(".stm")]
        shards += [Path(parent, name) for name in files if name.lower().endswith(".parquet")]
        subtitled = (
            {recording for file, recording, _ in own if subtitles.runs_long(file)}
            if folders.has_transcripts(files)
            else ()
        )
        has_transcripts = has_transcripts or folders.has_transcripts(name for name in files if name not in subtitled)
        recordings += [Path(parent, name) for name in files if name.lower().endswith(SUFFIXES)]
    if chapters:
        parts = sorted({chapter.parents[2] for chapter in chapters if len(chapter.relative_to(folder).parts) > 3})
        if len({part.name.partition("-")[0] for part in parts} & {"train", "dev", "test"}) > 1:
            raise InputError(f"{folder} holds several splits of LibriSpeech: {some(map(str, parts), 8)}. Name one.")
        return folders.librispeech(folder, chapters)
    if has_transcripts:
        return folders.clips_with_text(folder)
    if len(named := [file for file in manifests if file.name.lower().startswith("metadata.")]) == 1:
        manifests = named
    if len(manifests := manifests or shards) == 1:
        # Beside subtitles, a table may be about something else.
        with suppress(*([UnknownColumnsError] if cued or marks else [])):
            return open_source(manifests[0], columns)
    if cued:
        return subtitles.read(folder, cued, recordings)
    if len(homes := dict.fromkeys(str(file.parent) for file in marks)) > 1:
        raise InputError(f"{folder} holds several folders of STM files: {some(homes, 8)}. Name one.")
    if marks:
        return stm.read(marks)
    if manifests:
        raise InputError(f"{folder} holds several manifests: {some(map(str, manifests), 10)}. Name one.")
    raise InputError(
        f"{folder} holds no transcripts: no table, wav.scp, STM file or *.trans.txt, "
        "and no audio with a .txt, .lab, .srt or .vtt of its name."
        + (f"\nTo have a model write them: {label_command('audio', folder)}" if recordings else "")
    )


def _tables_among(files: list[str]) -> list[str]:
    tables = dict.fromkeys(n for n in files if n.lower().removesuffix(".gz").endswith(_TABLES) and n[:2] != "~$")
    # Lhotse's recordings and supervisions are one corpus.
    return [n for n in tables if "recordings" not in n or n.replace("recordings", "supervisions") not in tables]
