"""Telling silence and steady noise from speech, by the samples alone."""

import numpy as np

from .activity import band_levels
from .clips import RATE, Samples

#: Speech rises at least this far above its background, in some band. Steady noise wavers by about half of it.
_RISE_DB = 6
#: A clip too short to show a rise counts as silent only below this peak.
SHORT_SECONDS = 1.0
_SILENT_PEAK = 3e-3


def may_hold_speech(samples: Samples) -> bool:
    if len(samples) < SHORT_SECONDS * RATE:
        return bool(np.abs(samples).max(initial=0) > _SILENT_PEAK)
    levels = band_levels(samples)
    usual = np.median(levels, 0)
    rise, fall = levels.max(0) - usual, usual - np.percentile(levels, 10, 0)
    return bool(max(rise.max(), fall.max()) > _RISE_DB)
