"""Long-form decoding: through a recording by the model's timestamp tokens, one window in memory at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from .. import audio
from ..audio import RATE, Clip, pauses
from ..audio.activity import first_pause, speech_span
from ..audio.silence import SHORT_SECONDS, may_hold_speech
from ..transcripts import Segment
from .files import TIMESTAMPS_A_SECOND, WhisperFiles
from .search import Hypothesis

#: In seconds: a remainder too short for a word, the least that a window must advance, and a timestamp's usual error.
_SCRAP = 0.1
_LEAST_STEP = 0.5
_MARGIN = 1.0
_PIECE_SECONDS = 10
#: No segment spans a pause of so many seconds.
_LONG_PAUSE = 2.5


def decode_long_form(
    recording: Clip,
    text: WhisperFiles,
    decode_window: Callable[[Clip], Hypothesis],
    decode_pieces: Callable[[Sequence[Clip]], list[str]],
) -> Iterator[Segment]:
    start = recording.start
    end = recording.start + recording.frames
    least = 0.0
    while end - start > least * recording.rate:
        window = replace(recording, start=start, frames=min(int(text.max_seconds * recording.rate), end - start))
        segments, done = _in_window(window, text, decode_window, decode_pieces)
        yield from (segment for segment in segments if segment.text and segment.end > segment.start)
        start += min(round(done * recording.rate), window.frames)
        # A short rest of noise cannot be told from a word. After a pause that was skipped, it is one.
        least = _SCRAP if segments or done < window.seconds else SHORT_SECONDS


def _in_window(
    window: Clip,
    text: WhisperFiles,
    decode_window: Callable[[Clip], Hypothesis],
    decode_pieces: Callable[[Sequence[Clip]], list[str]],
) -> tuple[list[Segment], float]:
    """Its segments, and the seconds that they cover."""
    samples = audio.read(window)
    if not may_hold_speech(samples):
        return [], window.seconds
    # Whisper's first timestamp lies in the window's first second, so a window must begin with its speech.
    if (pause := speech_span(samples)[0]) and not may_hold_speech(samples[: round(pause * RATE)]):
        return [], pause
    if (found := decode_window(window)).means_silence():
        return [], window.seconds
    spans, is_finished = parse(found.tokens, text)
    for start, end, _ in spans:
        if cut := first_pause(samples[round(start * RATE) : round(end * RATE)], _LONG_PAUSE):
            return _in_window(
                replace(window, frames=round((start + cut) * window.rate)), text, decode_window, decode_pieces
            )
    done = max((end for _, end, _ in spans), default=0)
    rest = samples[round((done + _MARGIN) * RATE) :]
    stopped_early = spans and len(rest) >= SHORT_SECONDS * RATE and may_hold_speech(rest)
    if is_finished and not (found.loops or stopped_early):
        done = window.seconds
    if done < min(_LEAST_STEP, window.seconds):  # the timestamps do not advance, and no speech may be lost
        pieces = pauses.pieces(window, _PIECE_SECONDS)
        return list(map(Segment.spoken_in, pieces, decode_pieces(pieces))), window.seconds
    segments = []
    for start, end, words in spans:
        if may_hold_speech(samples[round(max(start - _MARGIN, 0) * RATE) : round((end + _MARGIN) * RATE)]):
            first, last = speech_span(samples[round(start * RATE) : round(end * RATE)])
            segments.append(Segment.of(window, text.decode(words), start + first, start + last))
    return segments, done


def parse(tokens: Sequence[int], text: WhisperFiles) -> tuple[list[tuple[float, float, list[int]]], bool]:
    """Start, end and words of each whole segment; and whether no other was begun after the last."""
    assert text.first_timestamp is not None
    spans = []
    start = None
    words: list[int] = []
    for token in tokens:
        seconds = (token - text.first_timestamp) / TIMESTAMPS_A_SECOND
        if token not in text.timestamp_tokens:
            words.append(token)
        elif words and start is not None:
            spans.append((start, seconds, words))
            start = None
            words = []
        else:
            start = seconds
    return spans, start is None


def spoken_windows(recording: Clip, seconds: float) -> list[Clip]:
    size = int(seconds * recording.rate)
    end = recording.start + recording.frames
    windows = (
        replace(recording, start=start, frames=min(size, end - start)) for start in range(recording.start, end, size)
    )
    return [window for window in windows if may_hold_speech(audio.read(window))]
