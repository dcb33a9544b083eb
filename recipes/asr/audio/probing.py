"""A quick check of audio files before training."""

import os
from dataclasses import replace
from functools import lru_cache

import numpy as np
import soundfile

from ....core.errors import InputError
from . import ffmpeg, headers
from .clips import END_TOLERANCE_SECONDS, THROUGH_FFMPEG, Clip, unreadable

# Segment times are rounded or padded, and Kaldi too forgives this much past a recording's end.
_OVERSHOOT_SECONDS = 0.5
#: A mix may pass full scale, but not by 24 dB. Past that, floats are on the scale of 16-, 24- or 32-bit integers.
_HOTTEST = 16
_INTEGER_SCALES = (2.0**15, 2.0**23, 2.0**31)
_NO_LENGTH = 2**63 - 1


class PastTheEndError(InputError):
    """A segment does not lie within its recording."""


class Prober:
    """Checks files without decoding all of them, and each only once though many rows share it."""

    def __init__(self) -> None:
        self._whole = lru_cache(4096)(_whole_or_fault)

    def clip(
        self, path: str, start: float = 0, end: float | None = None, channel: int | None = None, in_frames: bool = False
    ) -> Clip:
        if isinstance(whole := self._whole(path), str):
            raise InputError(whole)
        if channel is not None and not 0 <= channel < whole.channels:
            raise InputError(f"{path} has no channel {channel}; it has {whole.channels}, counted from 0")
        channel = channel if whole.channels > 1 else None
        rate = whole.rate
        length = whole.frames
        if not start and end is None and channel is None:
            return whole
        first = round(start * (scale := 1 if in_frames else rate))
        last = length if end is None else first + round((end - start) * scale)
        if first >= min(last, length) or last > length + _OVERSHOOT_SECONDS * rate:
            raise PastTheEndError(
                f"{path} lasts {whole.seconds:.2f} s, and has nothing from {first / rate:g} to {last / rate:g} s"
                if first >= min(last, length)
                else f"{path} lasts {whole.seconds:.2f} s, so {first / rate:g} to {last / rate:g} s runs past its end"
            )
        return replace(whole, start=first, frames=min(last, length) - first, channel=channel)


def _whole_or_fault(path: str) -> Clip | str:
    if not os.path.isfile(path):
        return f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}"
    if not os.path.getsize(path):
        return f"{path} is empty"
    try:
        whole = _measure(path)
    except InputError as error:
        return str(error)
    except OSError as error:
        return unreadable(path, error)
    return whole if whole.frames else f"{path} holds no audio"


def _measure(path: str) -> Clip:
    try:
        with open(path, "rb") as stream, soundfile.SoundFile(stream) as file:
            if fault := headers.find_fault(path, file):
                raise InputError(f"{path} {fault}")
            if file.frames == _NO_LENGTH:
                return _of_unknown_length(path)
            if file.format == "MP3" and not headers.states_its_length(path):
                return _counted(path)
            if file.frames and file.seekable() and not _has_its_end(file):
                raise InputError(f"{path} {headers.CUT_SHORT}")
            scale = _scale_of(file, path) if file.subtype in ("FLOAT", "DOUBLE") else 1.0
            # Without seeking, each segment of a long recording would be decoded from its start.
            is_slow = not file.seekable() and file.frames > 60 * file.samplerate and ffmpeg.is_installed()
            return Clip(path, 0, file.frames, file.samplerate, file.channels, needs_ffmpeg=is_slow, scale=scale)
    except soundfile.SoundFileError as error:
        if ffmpeg.is_installed():
            return Clip(path, 0, *ffmpeg.measure(path), needs_ffmpeg=True)
        if path.lower().endswith(THROUGH_FFMPEG):
            raise InputError(f"{path} needs ffmpeg, which is not installed; install it, or convert to FLAC") from None
        raise InputError(unreadable(path, error)) from None


def _of_unknown_length(path: str) -> Clip:
    if not ffmpeg.is_installed():
        raise InputError(f"{path} does not state its length, and needs ffmpeg; install it, or encode the audio again")
    return Clip(path, 0, *ffmpeg.measure(path), needs_ffmpeg=True)


def _counted(path: str) -> Clip:
    """libsndfile guesses such an MP3's length from its first frame, and never reads past the guess."""
    with open(path, "rb") as stream, soundfile.SoundFile(stream) as file:
        frames = 0
        while size := len(file.read(1 << 20, dtype="int16")):
            frames += size
        if frames < file.frames or os.path.getsize(path) - stream.tell() < 4096:
            return Clip(path, 0, frames, file.samplerate, file.channels)
    return _of_unknown_length(path)


def _has_its_end(file: soundfile.SoundFile) -> bool:
    try:
        file.seek(max(file.frames - round(END_TOLERANCE_SECONDS * file.samplerate) - 1, 0))
        return bool(len(file.read(1)))
    except (soundfile.SoundFileError, ValueError):  # the latter where a seek lands past the end
        return False


def _scale_of(file: soundfile.SoundFile, path: str) -> float:
    file.seek(0)
    peak = np.max([0, *(np.abs(block).max() for block in file.blocks(max((1 << 20) // file.channels, 1)))])
    if not np.isfinite(peak):
        raise InputError(f"{path} holds samples that are not finite")
    return 1.0 if peak <= _HOTTEST else next((scale for scale in _INTEGER_SCALES if peak <= 2 * scale), float(peak))
