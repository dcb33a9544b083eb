"""Where in some audio the speech begins and ends, by the samples alone."""

import numpy as np
from numpy.typing import NDArray

from .clips import RATE, Samples

_FRAME = RATE // 50
_FRAMES_SMOOTHED = 8
#: In dB. Speech is this far above the background in some band, and no further below the loudest sound.
_ABOVE_BACKGROUND = 10
_BELOW_PEAK = 25
#: In seconds: what stays on either side of the speech, and the shortest pause that is worth taking off.
_MARGIN = 0.4
_LEAST_PAUSE = 1.0
#: The power of the last bit of 16.
_FLOOR = _FRAME * 2.0**-30


def speech_span(samples: Samples) -> tuple[float, float]:
    """Start and end in seconds, without a long pause at either end. All of it where nothing stands out."""
    seconds = len(samples) / RATE
    if not len(times := _active_times(samples)):
        return 0, seconds
    start, end = float(times[0]), float(times[-1])
    return start - _MARGIN if start > _LEAST_PAUSE else 0, end + _MARGIN if seconds - end > _LEAST_PAUSE else seconds


def first_pause(samples: Samples, least: float) -> float | None:
    """A time in seconds just inside the first pause between two sounds that lasts at least so long."""
    times = _active_times(samples)
    before_pauses = times[:-1][np.diff(times) >= least]
    return float(before_pauses[0]) + _MARGIN if len(before_pauses) else None


def _active_times(samples: Samples) -> NDArray[np.float64]:
    """In seconds, the middle of each stretch that stands out from the background."""
    if len(samples) <= _LEAST_PAUSE * RATE:
        return np.empty(0)
    levels = band_levels(samples)
    threshold = np.maximum(np.percentile(levels, 20, 0) + _ABOVE_BACKGROUND, levels.max() - _BELOW_PEAK)
    return np.asarray(times_of(levels)[(levels > threshold).any(1)])


def band_levels(samples: Samples) -> NDArray[np.float64]:
    """In dB as (stretches, bands). A stretch lasts 160 ms, and one begins every 20 ms."""
    frames = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2
    bands = power[:, 4:76].reshape(len(frames), -1, 9).mean(-1)  # 200 to 3800 Hz
    smoothed = np.lib.stride_tricks.sliding_window_view(bands, _FRAMES_SMOOTHED, 0).mean(-1)
    return np.asarray(10 * np.log10(smoothed + _FLOOR))


def times_of(levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """In seconds, the middle of each stretch."""
    return np.asarray((np.arange(len(levels)) + _FRAMES_SMOOTHED / 2) * _FRAME / RATE)
