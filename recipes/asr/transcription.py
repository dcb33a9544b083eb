"""The job of transcribe.py."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ...core.errors import InputError, require_choice, some
from ...core.storage.atomic import replacing
from ...core.storage.store import expanded
from ..common.cli.console import print_error, progress
from .audio import SUFFIXES, Clip, Prober, pauses
from .formats.folders import walk
from .schema import TranscribeConfig
from .transcripts import FORMATS, SUBTITLES, Segment, Transcript

log = logging.getLogger(__name__)

UNFINISHED = "Clips with more text than the model can write, whose end may be missing"
_BATCHES_AT_ONCE = 4
_POSITIONS_NAMED = 10
Outcomes = Iterator[Transcript | InputError]


class Transcriber(Protocol):
    """One may also have ``problems``: what has gone wrong in its transcripts so far, each with a list of where."""

    #: The longest clip that the model takes, and the longest piece to cut from a recording past that.
    max_seconds: float
    piece_seconds: float
    #: True for a model whose timestamps work.
    has_timestamps: bool

    def knows_language(self) -> bool:
        """False for a model that must work it out for each recording."""

    def transcribe(self, clips: Sequence[Clip]) -> tuple[list[str], str | None]:
        """Each clip's text, and their language."""

    def decode_long_form(self, recording: Clip) -> tuple[list[Segment], str | None]:
        """Timed segments and their language, from a model that has timestamps."""


@dataclass(frozen=True)
class Recordings:
    files: list[str]
    #: With out=, where each one's transcript goes.
    outputs: dict[str, Path]


def position_of(clip: Clip) -> str:
    return f"{clip.path} at {clip.start / clip.rate:.0f} s"


def find_recordings(config: TranscribeConfig) -> Recordings:
    require_choice("format", config.format, FORMATS)
    named = config.audio if isinstance(config.audio, list) else [config.audio]
    if not named or None in named:
        raise InputError("Name what to transcribe: audio=FILE_OR_FOLDER.")
    found = [pair for name in named for pair in recordings_in(expanded(str(name)))]
    if config.out is None and config.format in SUBTITLES and len(found) > 1:
        raise InputError(
            f"format={config.format} is a file for each recording, and there are {len(found)}. Add out=FOLDER."
        )
    return Recordings([file for file, _ in found], {} if config.out is None else _outputs(found, config))


def recordings_in(path: Path) -> list[tuple[str, Path]]:
    """Each recording, and its name below what the user gave."""
    if not path.exists():
        raise InputError(f"audio: {path} does not exist.")
    if not path.is_dir():
        return [(str(path), Path(path.name))]
    files = [Path(parent, name) for parent, names in walk(path) for name in names if name.lower().endswith(SUFFIXES)]
    if not files:
        raise InputError(f"audio: {path} holds no file that ends in {', '.join(SUFFIXES)}.")
    return [(str(file), file.relative_to(path)) for file in files]


def _outputs(found: Sequence[tuple[str, Path]], config: TranscribeConfig) -> dict[str, Path]:
    folder = expanded(config.out or "")
    if folder.is_file():
        raise InputError(f"out: {folder} is a file. Give a folder.")
    sources: dict[Path, str] = {}
    for file, name in found:
        output = folder / name.with_suffix(".txt" if config.format == "text" else f".{config.format}")
        if sources.setdefault(output, file) != file:
            raise InputError(f"out: {sources[output]} and {file} would both be written to {output}. Rename one.")
        if output.exists():  # it may be a transcript that someone has corrected
            raise InputError(f"out: {output} exists. Remove it, or choose another folder.")
    return {file: output for output, file in sources.items()}


def transcribe_all(model: Transcriber, config: TranscribeConfig, recordings: Recordings) -> None:
    """A recording that cannot be read is reported, and does not stop the others."""
    if config.selfsup.enabled:
        raise InputError("This encoder was pretrained without text, and cannot write yet. Fine-tune it, with init=.")
    failed = 0
    with progress("file", len(recordings.files)) as update:
        for done, outcome in enumerate(_outcomes(model, config, recordings.files), 1):
            if isinstance(outcome, InputError):
                failed += 1
                print_error(str(outcome))
            elif output := recordings.outputs.get(outcome.audio):
                content = f"{outcome.text}\n" if config.format == "text" else FORMATS[config.format](outcome)
                with replacing(output) as draft:
                    draft.write_text(content, "utf-8", errors="backslashreplace")
                log.info("Wrote %s", output)
            else:
                print(FORMATS[config.format](outcome), end="", flush=True)
            update(done, "")
    for problem, positions in getattr(model, "problems", {}).items():
        log.warning("%s (%d): %s", problem, len(positions), some(positions, _POSITIONS_NAMED))
    if failed:
        raise InputError(f"{failed} of the {len(recordings.files)} files could not be read.")


def _outcomes(model: Transcriber, config: TranscribeConfig, files: list[str]) -> Outcomes:
    """A recording that fits the window is transcribed whole, as in evaluate.py, unless subtitles need its times."""
    prober = Prober()
    waiting: list[tuple[str, list[Clip]]] = []
    at_once = config.data.batch_size * _BATCHES_AT_ONCE if model.knows_language() else 0
    for file in files:
        try:
            recording = prober.clip(file)
            if model.has_timestamps and (recording.seconds > model.max_seconds or config.format in SUBTITLES):
                yield from _together(model, waiting)
                waiting = []
                segments, language = model.decode_long_form(recording)
                yield Transcript(file, language, segments)
            else:
                waiting.append((file, pauses.pieces(recording, model.max_seconds, model.piece_seconds)))
        except InputError as error:
            yield error
        if sum(len(clips) for _, clips in waiting) >= at_once:
            yield from _together(model, waiting)
            waiting = []
    yield from _together(model, waiting)


def _together(model: Transcriber, group: list[tuple[str, list[Clip]]]) -> Outcomes:
    if not group:
        return
    try:
        found, language = model.transcribe([clip for _, clips in group for clip in clips])
    except InputError as error:  # damage that only decoding finds
        if len(group) == 1:
            yield error
        else:
            for recording in group:
                yield from _together(model, [recording])
        return
    texts = iter(found)
    for file, clips in group:
        pieces = [(clip, next(texts)) for clip in clips]
        yield Transcript(file, language, [Segment.spoken_in(clip, text) for clip, text in pieces if text.strip()])
