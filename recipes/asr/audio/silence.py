"""Telling silence and steady noise from speech, by the samples alone."""

import numpy as np

from .clips import RATE, Samples

_FRAME = RATE // 50
_FRAMES_SMOOTHED = 8
#: Speech rises at least this far above its background, in some band. Steady noise wavers by about half of it.
_RISE_DB = 6
#: A clip too short to show a rise counts as silent only below this peak.
SHORT_SECONDS = 1.0
_SILENT_PEAK = 3e-3
#: The power of the last bit of 16, below which nothing counts.
_FLOOR = _FRAME * 2.0**-30


def may_hold_speech(samples: Samples) -> bool:
    if len(samples) < SHORT_SECONDS * RATE:
        return bool(np.abs(samples).max(initial=0) > _SILENT_PEAK)
    frames = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2
    bands = power[:, 4:76].reshape(len(frames), -1, 9).mean(-1)  # 200 to 3800 Hz
    smoothed = np.lib.stride_tricks.sliding_window_view(bands, _FRAMES_SMOOTHED, 0).mean(-1) + _FLOOR
    rise = smoothed.max(0) / np.median(smoothed, 0)
    fall = np.median(smoothed, 0) / np.percentile(smoothed, 10, 0)
    return bool(10 * np.log10(max(rise.max(), fall.max())) > _RISE_DB)
