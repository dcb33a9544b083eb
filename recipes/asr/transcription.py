"""The job of transcribe.py."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from ...core.errors import InputError
from ...core.storage.store import expanded
from ..common.cli.console import print_error, progress
from ..common.data.text_files import one_line
from .audio import SUFFIXES, Clip, Prober, pauses
from .formats.folders import walk
from .schema import TranscribeConfig

_BATCHES_AT_ONCE = 4


class Transcriber(Protocol):
    #: The longest clip that the model takes, and the longest piece to cut from a recording past that.
    max_seconds: float
    piece_seconds: float

    def transcribe(self, clips: Sequence[Clip]) -> list[str]: ...

    def knows_language(self) -> bool:
        """False for a model that must work it out for each recording."""


def find_recordings(config: TranscribeConfig) -> list[str]:
    named = config.audio if isinstance(config.audio, list) else [config.audio]
    if not named or None in named:
        raise InputError("Name what to transcribe: audio=FILE_OR_FOLDER.")
    files = []
    for path in (expanded(str(name)) for name in named):
        if not path.exists():
            raise InputError(f"audio: {path} does not exist.")
        inside = (str(Path(parent, name)) for parent, names in walk(path) for name in names)
        found = [file for file in inside if file.lower().endswith(SUFFIXES)] if path.is_dir() else [str(path)]
        if not found:
            raise InputError(f"audio: {path} holds no file that ends in {', '.join(SUFFIXES)}.")
        files += found
    return files


def transcribe_all(task: Transcriber, config: TranscribeConfig, files: list[str]) -> None:
    """Print a line for each recording. One that cannot be read is reported, and does not stop the others."""
    failed = 0
    with progress("file", len(files)) as update:
        for done, (file, outcome) in enumerate(_outcomes(task, files, config.data.batch_size * _BATCHES_AT_ONCE), 1):
            if isinstance(outcome, InputError):
                failed += 1
                print_error(str(outcome))
            else:
                print(file if file.isprintable() else json.dumps(file), one_line(outcome), sep="\t", flush=True)
            update(done, "")
    if failed:
        raise InputError(f"{failed} of the {len(files)} files could not be read.")


def _outcomes(task: Transcriber, files: list[str], at_once: int) -> Iterator[tuple[str, str | InputError]]:
    prober = Prober()
    waiting = list[tuple[str, list[Clip]]]()
    for place, file in enumerate(files, 1):
        try:
            waiting.append((file, pauses.pieces(prober.clip(file), task.max_seconds, task.piece_seconds)))
        except InputError as error:
            yield file, error
        if place == len(files) or sum(len(clips) for _, clips in waiting) >= at_once or not task.knows_language():
            yield from _together(task, waiting)
            waiting = []


def _together(task: Transcriber, group: list[tuple[str, list[Clip]]]) -> Iterator[tuple[str, str | InputError]]:
    try:
        texts = iter(task.transcribe([clip for _, clips in group for clip in clips]))
    except InputError as error:  # damage that only decoding finds
        if len(group) == 1:
            yield group[0][0], error
        else:
            for recording in group:
                yield from _together(task, [recording])
    else:
        yield from ((file, " ".join(next(texts) for _ in clips)) for file, clips in group)
