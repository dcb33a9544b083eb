"""Cutting a long recording at its pauses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .. import audio
from .clips import RATE, Clip

#: The bounds of the longest piece, in seconds. The shorter it is, the fewer pauses there are to choose from.
LEAST = 5.0
MOST = 15.0
_FRAME = RATE // 100
_PAUSE_FRAMES = 40
# Whisper makes up words for silence. This is 50 dB below the recording's peak.
_SILENT = 3e-3


def pieces(whole: Clip, window: float, longest: float = MOST) -> list[Clip]:
    """The recording itself if it fits the window. Else all of it but its silences, piece by piece."""
    if whole.seconds <= window:
        return [whole]
    found = list(_with_peaks(whole, min(longest, window)))
    loudest = max(peak for _, peak in found)
    return [piece for piece, peak in found if peak > _SILENT * loudest]


def _with_peaks(whole: Clip, seconds: float) -> Iterator[tuple[Clip, float]]:
    start = whole.start
    end = whole.start + whole.frames
    longest = int(seconds * whole.rate)
    while start < end:
        piece = replace(whole, start=start, frames=min(longest, end - start))
        samples = audio.read(piece)
        if start + piece.frames < end:
            energy = np.square(samples[: len(samples) // _FRAME * _FRAME], dtype=float).reshape(-1, _FRAME).sum(1)
            # Neither this piece nor the last one may be a scrap.
            first = len(energy) // 4
            last = min(len(energy), int((end - start) / whole.rate * 100) - 100)
            loudness = np.convolve(energy[first:last], np.ones(_PAUSE_FRAMES), "valid")
            cut = (first + int(loudness.argmin()) + _PAUSE_FRAMES // 2) * _FRAME
            piece = replace(piece, frames=cut * whole.rate // RATE)
            samples = samples[:cut]
        yield piece, float(np.abs(samples).max(initial=0))
        start += piece.frames
