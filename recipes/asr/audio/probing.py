"""A quick check of audio files before training."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from ....core.errors import InputError
from ...common.data.digests import digest_of, digest_of_file, remembered
from . import ffmpeg, headers
from .clips import END_TOLERANCE_SECONDS, THROUGH_FFMPEG, Clip, as_file, opened, unreadable
from .mp3 import Mp3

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
        #: Path -> all of its audio, or what is wrong with it.
        self._known: dict[str, Clip | str] = {}

    def learn(self, paths: Iterable[str]) -> None:
        """Checks and hashes a corpus's files, but for those that an earlier job found sound, if they are unchanged."""
        code = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
        checker = digest_of(code, soundfile.__libsndfile_version__, ffmpeg.is_installed())
        found = remembered(set(paths) - self._known.keys(), _fields_if_sound, checker, "checking audio files")
        self._known |= {path: Clip(path, *fields) if fields else _hashed(path) for path, fields in found.items()}

    def learn_content(self, path: str, content: bytes, fetch: Callable[[], bytes]) -> None:
        """For a ``path`` at which there is no file. ``fetch`` gives its content again."""
        with as_file(content, os.path.basename(path)) as file:
            whole = _hashed(file)
        self._known[path] = (
            whole.replace(file, "the audio") if isinstance(whole, str) else replace(whole, path=path, content=fetch)
        )

    def clip(
        self, path: str, start: float = 0, end: float | None = None, channel: int | None = None, in_frames: bool = False
    ) -> Clip:
        whole = self._known.get(path) or self._known.setdefault(path, _whole_or_fault(path))
        if isinstance(whole, str):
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


def _fields_if_sound(path: str) -> list[Any] | None:
    """A fault is not remembered, since its cause may lie outside the file."""
    if isinstance(c := _hashed(path), str):
        return None
    return [c.start, c.frames, c.rate, c.channels, c.channel, c.needs_ffmpeg, c.scale, c.digest, c.seek_points]


def _hashed(path: str) -> Clip | str:
    """The digest comes first: it reads the file in one go, which spares the check its many waits for the disk."""
    try:
        digest = digest_of_file(path) if os.path.isfile(path) else ""
    except OSError as error:
        return unreadable(path, error)
    return whole if isinstance(whole := _whole_or_fault(path), str) else replace(whole, digest=digest)


def _whole_or_fault(path: str) -> Clip | str:
    if not os.path.isfile(path):
        return f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}"
    try:
        whole = _measure(path)
    except InputError as error:
        return str(error) if os.path.getsize(path) else f"{path} is empty"
    except OSError as error:
        return unreadable(path, error)
    return whole if whole.frames else f"{path} holds no audio"


def _measure(path: str) -> Clip:
    if path.endswith(".mp3") and (found := (mp3 := Mp3(path)).described()) and (whole := _indexed(path, mp3, *found)):
        return whole
    try:
        with opened(path) as file:
            if whole := _by_libsndfile(path, file):
                return whole
        fault = f"{path} does not state its length, and needs ffmpeg; install it, or encode the audio again"
    except soundfile.SoundFileError as error:
        fault = unreadable(path, error)
        if path.lower().endswith(THROUGH_FFMPEG):
            fault = f"{path} needs ffmpeg, which is not installed; install it, or convert to FLAC"
    if not ffmpeg.is_installed():
        raise InputError(fault)
    return Clip(path, 0, *ffmpeg.measure(path), needs_ffmpeg=True)


def _by_libsndfile(path: str, file: soundfile.SoundFile) -> Clip | None:
    """None where it cannot tell the length."""
    if file.format == "MP3":
        if whole := _indexed(path, mp3 := Mp3(path), file.frames, file.samplerate, file.channels):
            return whole
        if not mp3.states_its_length:
            return _counted(path, file)
    elif fault := headers.find_fault(path, file):
        raise InputError(f"{path} {fault}")
    if file.frames == _NO_LENGTH:
        return None
    if file.frames and file.seekable() and not _has_its_end(file):
        raise InputError(f"{path} {headers.CUT_SHORT}")
    scale = _scale_of(file, path) if file.subtype in ("FLOAT", "DOUBLE") else 1.0
    # Without seeking, each segment of a long recording would be decoded from its start.
    is_slow = not file.seekable() and file.frames > 60 * file.samplerate and ffmpeg.is_installed()
    return Clip(path, 0, file.frames, file.samplerate, file.channels, needs_ffmpeg=is_slow, scale=scale)


def _indexed(path: str, mp3: Mp3, frames: int, rate: int, channels: int) -> Clip | None:
    if mp3.is_joined():
        raise InputError(f"{path} {headers.JOINED}")
    index = mp3.index(frames)
    return Clip(path, 0, index[0], rate, channels, seek_points=index[1]) if index else None


def _counted(path: str, file: soundfile.SoundFile) -> Clip | None:
    """libsndfile guesses such an MP3's length from its first frame, and never reads past the guess."""
    frames = sum(iter(lambda: len(file.read(1 << 20, dtype="int16")), 0))
    is_whole = frames < file.frames or os.path.getsize(path) - os.lseek(file.name, 0, os.SEEK_CUR) < 4096
    return Clip(path, 0, frames, file.samplerate, file.channels) if is_whole else None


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
