"""Which format a file or a folder is in."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ....core.errors import InputError, some
from ...common.data.tables import UnknownColumnsError
from . import folders, kaldi, table
from .rows import Source

_TABLES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx")


def open_source(path: Path, columns: Mapping[str, str | None]) -> Source:
    if path.is_dir():
        return _folder(path, columns)
    name = path.name.removesuffix(".gz")
    if name == kaldi.FILES[0] or (name in kaldi.FILES and kaldi.find(path.parent, kaldi.FILES[0])):
        return kaldi.read(path.parent)
    if path.name.endswith(folders.CHAPTER):
        return folders.librispeech(path.parent, [path])
    return table.read(path, columns)


def _folder(folder: Path, columns: Mapping[str, str | None]) -> Source:
    manifests: list[Path] = []
    chapters: list[Path] = []
    has_transcripts = False
    for parent, files in folders.walk(folder):
        tables = [name for name in files if name.lower().removesuffix(".gz").endswith(_TABLES) and name[:2] != "~$"]
        # Lhotse's recordings and supervisions are one corpus.
        tables = [
            name
            for name in tables
            if "recordings" not in name or name.replace("recordings", "supervisions") not in tables
        ]
        metadata = [name for name in tables if name.lower().startswith("metadata.")]
        is_kaldi = kaldi.find(Path(parent), kaldi.FILES[0]) is not None
        if Path(parent) == folder and (is_kaldi or len(metadata) == 1):
            # It may be about something else. If the folder has nothing better, it is read again below.
            with suppress(UnknownColumnsError):
                return kaldi.read(folder) if is_kaldi else table.read(folder / metadata[0], columns)
        manifests += [Path(parent)] if is_kaldi else [Path(parent, name) for name in metadata or tables]
        chapters += [Path(parent, name) for name in files if name.endswith(folders.CHAPTER)]
        has_transcripts = has_transcripts or folders.has_transcripts(files)
    if chapters:
        parts = sorted({chapter.parents[2] for chapter in chapters if len(chapter.relative_to(folder).parts) > 3})
        if len({part.name.partition("-")[0] for part in parts} & {"train", "dev", "test"}) > 1:
            raise InputError(f"{folder} holds several splits of LibriSpeech: {some(map(str, parts), 8)}. Name one.")
        return folders.librispeech(folder, chapters)
    if has_transcripts:
        return folders.clips_with_text(folder)
    if len(named := [file for file in manifests if file.name.lower().startswith("metadata.")]) == 1:
        manifests = named
    if len(manifests) == 1:
        return open_source(manifests[0], columns)
    if manifests:
        raise InputError(f"{folder} holds several manifests: {some(map(str, manifests), 10)}. Name one.")
    raise InputError(
        f"{folder} holds no transcripts: no table, wav.scp or *.trans.txt, and no clip with a .txt or .lab of its name."
    )
