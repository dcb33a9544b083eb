"""A recording's timed text, and the formats that it is written in."""

import html
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from ..common.data.text_files import one_line
from ..common.run.folder import json_line
from ..common.text.spacing import join_text
from .audio import Clip, read
from .audio.activity import speech_span


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str

    @classmethod
    def of(cls, clip: Clip, text: str, start: float = 0, end: float | None = None) -> "Segment":
        """``start`` and ``end`` count from the clip's own start."""
        offset = clip.start / clip.rate
        end = clip.seconds if end is None else min(end, clip.seconds)
        return cls(round(offset + start, 3), round(offset + end, 3), one_line(text))

    @classmethod
    def spoken_in(cls, clip: Clip, text: str) -> "Segment":
        """For a text without times of its own: those of the clip's speech."""
        return cls.of(clip, text, *speech_span(read(clip)))


@dataclass(frozen=True)
class Transcript:
    audio: str
    #: None for a model that does not tell.
    language: str | None
    segments: Sequence[Segment]

    @property
    def text(self) -> str:
        return join_text(segment.text for segment in self.segments)


def _text(transcript: Transcript) -> str:
    name = transcript.audio if transcript.audio.isprintable() else json.dumps(transcript.audio)
    return f"{name}\t{transcript.text}\n"


def _json(transcript: Transcript) -> str:
    return json_line({"audio": transcript.audio, "text": transcript.text} | asdict(transcript))


def _srt(transcript: Transcript) -> str:
    cues = enumerate(transcript.segments, 1)
    return "".join(f"{number}\n{_span(cue, ',')}\n{cue.text.replace('-->', '->')}\n\n" for number, cue in cues)


def _vtt(transcript: Transcript) -> str:
    cues = (f"{_span(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n" for cue in transcript.segments)
    return "".join(["WEBVTT\n\n", *cues])


def _span(segment: Segment, decimal_mark: str) -> str:
    return " --> ".join(_clock(seconds).replace(".", decimal_mark) for seconds in (segment.start, segment.end))


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"


FORMATS: dict[str, Callable[[Transcript], str]] = {"text": _text, "json": _json, "srt": _srt, "vtt": _vtt}
SUBTITLES = ("srt", "vtt")
