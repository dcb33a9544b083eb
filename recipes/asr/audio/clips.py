"""A stretch of an audio file, and its mono 16 kHz samples."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from ....core.errors import InputError
from . import ffmpeg
from .mp3 import Mp3

log = logging.getLogger(__name__)

RATE = 16_000
Samples = NDArray[np.float32]
_NATIVE = ("wav", "flac", "mp3", "ogg", "oga", "opus", "aif", "aiff", "sph", "au", "caf", "w64", "rf64")
THROUGH_FFMPEG = ("m4a", "mp4", "m4b", "aac", "webm", "mka", "mkv", "mov", "wma", "amr", "3gp", "wv")
SUFFIXES = tuple(f".{name}" for name in (*_NATIVE, *THROUGH_FFMPEG))
END_TOLERANCE_SECONDS = 0.05
#: Channels that have nothing in common keep all of this share in their mix, and those in opposite phase none.
_LEAST_KEPT = 0.2
#: In frames. A seek into a Vorbis file's last page lands off its mark.
_LONGEST_VORBIS_PAGE = 1 << 19


@dataclass(frozen=True, slots=True)
class Clip:
    """A stretch of an audio file, in the file's own frames."""

    path: str
    start: int
    frames: int
    rate: int
    channels: int
    #: The one channel to take. None mixes them down.
    channel: int | None = None
    needs_ffmpeg: bool = False
    #: The value of full scale, which is not 1 for floats that were written as if they were integers.
    scale: float = 1.0
    #: Of the file's bytes. Only the clips of a corpus have it.
    digest: str = field(default="", compare=False, repr=False)
    #: For an MP3 file, its index of byte offsets.
    seek_points: Sequence[int] = field(default=(), compare=False, repr=False)
    #: Gives the file's bytes, where they lie inside a table and not at ``path``.
    content: Callable[[], bytes] | None = field(default=None, compare=False, repr=False)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


def read(clip: Clip) -> Samples:
    try:
        with as_file(clip.content(), os.path.basename(clip.path)) if clip.content else nullcontext(clip.path) as path:
            samples = _decoded(path, clip)
    except (soundfile.SoundFileError, OSError) as error:
        raise InputError(unreadable(clip.path, error)) from None
    if len(samples) < clip.frames - END_TOLERANCE_SECONDS * clip.rate:
        raise InputError(f"{clip.path} is cut short; copy it again")
    if not np.isfinite(samples).all():
        raise InputError(f"{clip.path} holds samples that are not finite")
    mono = _mixed(samples, clip.path) if clip.channel is None else samples[:, clip.channel]
    mono = mono / np.float32(clip.scale)
    return mono if clip.rate == RATE else np.asarray(soxr.resample(mono, clip.rate, RATE), np.float32)


def unreadable(path: str, error: Exception) -> str:
    reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)
    return f"{path} cannot be read ({reason.rstrip('.')}); use WAV, FLAC, MP3 or Ogg, or install ffmpeg for others"


def opened(path: str) -> soundfile.SoundFile:
    """By descriptor: a Python stream takes the GIL for each read, and by its name any file could pass for raw audio."""
    return soundfile.SoundFile(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))


@contextmanager
def as_file(content: bytes, name: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        yield os.path.join(folder, name)


def _decoded(path: str, clip: Clip) -> Samples:
    """(frames, channels)."""
    if clip.needs_ffmpeg:
        return ffmpeg.read(path, clip.start, clip.frames, clip.rate)
    with opened(path) as file:
        if clip.seek_points and file.format == "MP3" and (clip.start or clip.frames > file.frames):
            content, lead = Mp3(path).excerpt(clip.seek_points, clip.start, clip.frames)
            with as_file(content, "excerpt.mp3") as name, opened(name) as excerpt:
                return _next_frames(excerpt, lead, clip.frames)
        lead = _lead(file, clip.start)
        if not file.seekable():  # as in GSM
            for done in range(0, clip.start, 1 << 20):
                file.read(min(1 << 20, clip.start - done), dtype="int16")
        elif clip.start > lead:
            file.seek(clip.start - lead)
        return _next_frames(file, lead, clip.frames)


def _lead(file: soundfile.SoundFile, start: int) -> int:
    """How many frames before ``start`` decoding must begin. A lossy codec's blocks lean on earlier ones."""
    if not file.subtype.startswith(("MPEG", "VORBIS")):
        return 0
    past_last_page = start - (file.frames - _LONGEST_VORBIS_PAGE) if file.subtype == "VORBIS" else 0
    return min(start, max(int(file.samplerate) // 2, int(past_last_page)))


def _next_frames(file: soundfile.SoundFile, skipped: int, count: int) -> Samples:
    """In one read, since soundfile seeks after each."""
    return np.asarray(file.read(skipped + count, dtype="float32", always_2d=True))[skipped:]


def _mixed(samples: Samples, path: str) -> Samples:
    mono: Samples = samples.mean(axis=1)
    channels = samples.shape[1]
    if channels > 1:
        energies = np.square(samples, dtype=float).sum(0)
        if np.square(mono, dtype=float).sum() * channels < _LEAST_KEPT * energies.mean():
            _warn_of_phase(path)
            return samples[:, int(energies.argmax())]
    return mono


@cache
def _warn_of_phase(path: str) -> None:
    log.warning("The channels of %s are in opposite phase and would cancel out, so one is heard alone.", path)
