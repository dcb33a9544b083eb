"""Audio files: a quick check before training, and mono 16 kHz samples when a batch needs them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from ...core.errors import InputError

RATE = 16_000
Samples = NDArray[np.float32]
# A program that writes WAV to a pipe cannot know the length, and puts in one near 2 or 4 GiB.
_UNKNOWN_LENGTH = 0x7FFF0000
_END_TOLERANCE_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Clip:
    """A stretch of an audio file, in the file's own frames."""

    path: str
    start: int
    frames: int
    rate: int
    channels: int

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


def probe(path: Path, offset: float | None, duration: float | None, max_seconds: float) -> Clip:
    """Check a clip without decoding all of it. ``duration`` counts only with an ``offset``."""
    if not os.path.isfile(path):
        raise InputError(f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            clip = _stretch(path, file, offset, duration)
            if clip.seconds > max_seconds:
                raise InputError(
                    f"{path} lasts {clip.seconds:.2f} s, past the model's {max_seconds:g} s window; "
                    "split it, or give rows an offset and a duration"
                )
            if _is_cut_short(file, clip):
                raise InputError(f"{path} is cut short; copy it again")
            has_floats = file.subtype in ("FLOAT", "DOUBLE")
    except (soundfile.SoundFileError, OSError) as error:
        raise InputError(_unreadable(path, error)) from None
    if has_floats:
        read(clip)
    return clip


def read(clip: Clip) -> Samples:
    try:
        with open(clip.path, "rb") as stream:
            samples, _ = soundfile.read(stream, clip.frames, clip.start, dtype="float32", always_2d=True)
    except (soundfile.SoundFileError, OSError) as error:
        raise InputError(_unreadable(Path(clip.path), error)) from None
    if len(samples) < clip.frames - _END_TOLERANCE_SECONDS * clip.rate:
        raise InputError(f"{clip.path} is cut short; copy it again")
    if not np.isfinite(samples).all():
        raise InputError(f"{clip.path} holds samples that are not finite")
    mono: Samples = samples.mean(axis=1)
    return mono if clip.rate == RATE else np.asarray(soxr.resample(mono, clip.rate, RATE), np.float32)


def _stretch(path: Path, file: soundfile.SoundFile, offset: float | None, duration: float | None) -> Clip:
    rate, length = file.samplerate, file.frames
    start = round((offset or 0) * rate)
    end = length if offset is None or duration is None else start + round(duration * rate)
    if not length:
        raise InputError(f"{path} holds no audio")
    if start >= min(end, length) or end > length + _END_TOLERANCE_SECONDS * rate:
        raise InputError(
            f"{path} lasts {length / rate:.2f} s, and has nothing from {start / rate:g} to {end / rate:g} s"
        )
    return Clip(str(path), start, min(end, length) - start, rate, file.channels)


def _is_cut_short(file: soundfile.SoundFile, clip: Clip) -> bool:
    # libsndfile shortens a truncated WAV without an error, and only notes it in its log.
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    if sizes and int(sizes[2]) + 64 < int(sizes[1]) < _UNKNOWN_LENGTH:
        return True
    try:
        file.seek(max(clip.start + clip.frames - round(_END_TOLERANCE_SECONDS * clip.rate), clip.start))
        return not len(file.read(1))
    except soundfile.SoundFileError:
        return True


def _unreadable(path: Path, error: Exception) -> str:
    reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)
    return f"{path} cannot be read ({reason.rstrip('.')}); use WAV, FLAC, MP3 or Ogg"
