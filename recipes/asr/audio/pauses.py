"""Cutting a long recording at its pauses."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .. import audio
from .activity import band_levels, times_of
from .clips import RATE, Clip
from .silence import may_hold_speech

#: The bounds of the longest piece, in seconds. The shorter it is, the fewer pauses there are to choose from.
LEAST = 5.0
MOST = 15.0
_FRAME = RATE // 100
_PAUSE_FRAMES = 40
# Whisper makes up words for silence. This is 50 dB below the recording's peak.
_SILENT = 3e-3
#: In dB. A sound is this far above the background of its block in some band, and no further below the loud ones.
_ABOVE_BACKGROUND = 8
_BELOW_LOUD = 35
_BLOCK_SECONDS = 30
#: The seconds that an utterance has lasted, and the pause that ends it then. Smoothing makes a pause 0.15 s shorter.
_ENDING_PAUSE = (0, 8), (0.55, 0.12)
#: The seconds of a pause that stay on either side of an utterance.
_MARGIN = 0.15


def pieces(whole: Clip, window: float, longest: float = MOST) -> list[Clip]:
    """The recording itself if it fits the window. Else all of it but its silences, piece by piece."""
    if whole.seconds <= window:
        return [whole]
    found = list(_with_peaks(whole, min(longest, window)))
    loudest = max(peak for _, peak in found)
    return [piece for piece, peak in found if peak > _SILENT * loudest]


def utterances(whole: Clip, window: float) -> list[Clip]:
    """As ``pieces``, but cut at every clear pause, and without the pauses. None where nothing may be speech."""
    if whole.seconds <= window:
        return [whole] if may_hold_speech(audio.read(whole)) else []
    if not len(times := _sound_times(whole)):
        return []
    spans = [[times[0], times[-1]]]
    for index in np.flatnonzero(np.diff(times) >= _ENDING_PAUSE[1][-1]):
        last, following = times[index : index + 2]
        if following - last >= np.interp(last - spans[-1][0], *_ENDING_PAUSE):
            spans[-1][1] = last
            spans.append([following, times[-1]])
    middles = [0, *((before[1] + after[0]) / 2 for before, after in pairwise(spans)), whole.seconds]
    found = []
    for (start, end), (earliest, latest) in zip(spans, pairwise(middles), strict=True):
        first, stop = (round(s * whole.rate) for s in (max(start - _MARGIN, earliest), min(end + _MARGIN, latest)))
        found += pieces(replace(whole, start=whole.start + first, frames=stop - first), min(window, MOST + LEAST))
    return found


def _sound_times(whole: Clip) -> NDArray[np.float64]:
    """In seconds, the moments that stand out from the background. One block is in memory at a time."""
    count = math.ceil(whole.seconds / _BLOCK_SECONDS)
    times, loudness = [], []
    for first, stop in pairwise(whole.frames * number // count for number in range(count + 1)):
        lead = min(first, whole.rate // 7)  # what the smoothing takes off the block before
        levels = band_levels(audio.read(replace(whole, start=whole.start + first - lead, frames=stop - first + lead)))
        stands_out = levels > np.percentile(levels, 10, 0) + _ABOVE_BACKGROUND
        is_sound = stands_out.any(1)
        times.append(times_of(levels)[is_sound] + (first - lead) / whole.rate)
        loudness.append(levels.max(1, where=stands_out, initial=-np.inf)[is_sound])
    moments, levels = np.concatenate(times), np.concatenate(loudness)
    return moments[levels > np.percentile(levels, 95) - _BELOW_LOUD] if len(moments) else moments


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
