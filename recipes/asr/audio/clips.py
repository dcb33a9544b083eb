"""Audio files: a quick check before training, and mono 16 kHz samples when a batch needs them."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from ....core.errors import InputError
from . import ffmpeg

RATE = 16_000
Samples = NDArray[np.float32]
_NATIVE = ("wav", "flac", "mp3", "ogg", "oga", "opus", "aif", "aiff", "sph", "au", "caf", "w64")
_THROUGH_FFMPEG = ("m4a", "mp4", "m4b", "aac", "webm", "mka", "mkv", "mov", "wma", "amr", "3gp", "wv")
SUFFIXES = tuple(f".{name}" for name in (*_NATIVE, *_THROUGH_FFMPEG))
# A program that writes WAV to a pipe cannot know the length, and puts in one near 2 or 4 GiB.
_UNKNOWN_LENGTH = 0x7FFF0000
_END_TOLERANCE_SECONDS = 0.05
# Segment times are rounded or padded, and Kaldi too forgives this much past a recording's end.
_OVERSHOOT_SECONDS = 0.5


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

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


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
            raise InputError(
                f"{path} lasts {whole.seconds:.2f} s, and has nothing from {first / rate:g} to {last / rate:g} s"
                if first >= min(last, length)
                else f"{path} lasts {whole.seconds:.2f} s, so {first / rate:g} to {last / rate:g} s runs past its end"
            )
        return Clip(whole.path, first, min(last, length) - first, rate, whole.channels, channel, whole.needs_ffmpeg)


def read(clip: Clip) -> Samples:
    try:
        if clip.needs_ffmpeg:
            samples = ffmpeg.read(clip.path, clip.start, clip.frames, clip.rate)
        else:
            with open(clip.path, "rb") as stream, soundfile.SoundFile(stream) as file:
                lead = min(clip.start, clip.rate // 2) if file.format == "MP3" else 0  # its frames lean on earlier ones
                if clip.start > lead:
                    file.seek(clip.start - lead)
                samples = file.read(lead + clip.frames, dtype="float32", always_2d=True)[lead:]
    except (soundfile.SoundFileError, OSError) as error:
        raise InputError(_unreadable(clip.path, error)) from None
    if len(samples) < clip.frames - _END_TOLERANCE_SECONDS * clip.rate:
        raise InputError(f"{clip.path} is cut short; copy it again")
    if not np.isfinite(samples).all():
        raise InputError(f"{clip.path} holds samples that are not finite")
    mono: Samples = samples.mean(axis=1) if clip.channel is None else np.ascontiguousarray(samples[:, clip.channel])
    return mono if clip.rate == RATE else np.asarray(soxr.resample(mono, clip.rate, RATE), np.float32)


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
        return _unreadable(path, error)
    return whole if whole.frames else f"{path} holds no audio"


def _measure(path: str) -> Clip:
    try:
        with open(path, "rb") as stream, soundfile.SoundFile(stream) as file:
            if file.format == "MP3" and not _states_its_length(path):
                return _counted(path)
            if file.frames and _is_cut_short(file):
                raise InputError(f"{path} is cut short; copy it again")
            if file.subtype in ("FLOAT", "DOUBLE"):
                file.seek(0)
                if not all(np.isfinite(block).all() for block in file.blocks(1 << 20)):
                    raise InputError(f"{path} holds samples that are not finite")
            return Clip(path, 0, file.frames, file.samplerate, file.channels)
    except soundfile.SoundFileError as error:
        if ffmpeg.is_installed():
            return Clip(path, 0, *ffmpeg.measure(path), needs_ffmpeg=True)
        if path.lower().endswith(_THROUGH_FFMPEG):
            raise InputError(f"{path} needs ffmpeg, which is not installed; install it, or convert to FLAC") from None
        raise InputError(_unreadable(path, error)) from None


def _states_its_length(path: str) -> bool:
    with open(path, "rb") as stream:
        head = stream.read(10)
        stream.seek(10 + sum(byte << 7 * (3 - n) for n, byte in enumerate(head[6:])) if head[:3] == b"ID3" else 0)
        return re.search(b"Xing|Info", stream.read(2048)) is not None


def _counted(path: str) -> Clip:
    """libsndfile guesses such an MP3's length from its first frame, and never reads past the guess."""
    with open(path, "rb") as stream, soundfile.SoundFile(stream) as file:
        frames = 0
        while size := len(file.read(1 << 20, dtype="int16")):
            frames += size
        if frames < file.frames or os.path.getsize(path) - stream.tell() < 4096:
            return Clip(path, 0, frames, file.samplerate, file.channels)
    if not ffmpeg.is_installed():
        raise InputError(f"{path} does not state its length, and needs ffmpeg; install it, or convert to FLAC")
    return Clip(path, 0, *ffmpeg.measure(path), needs_ffmpeg=True)


def _is_cut_short(file: soundfile.SoundFile) -> bool:
    # libsndfile shortens a truncated WAV without an error, and only notes it in its log.
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    if sizes and int(sizes[2]) + 64 < int(sizes[1]) < _UNKNOWN_LENGTH:
        return True
    try:
        file.seek(max(file.frames - round(_END_TOLERANCE_SECONDS * file.samplerate), 0))
        return not len(file.read(1))
    except soundfile.SoundFileError:
        return True


def _unreadable(path: str, error: Exception) -> str:
    reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)
    return f"{path} cannot be read ({reason.rstrip('.')}); use WAV, FLAC, MP3 or Ogg, or install ffmpeg for others"
