"""Decoding through ffmpeg, for the formats that libsndfile lacks."""

import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import NDArray

from ....core.errors import InputError

# Containers only. A playlist or a script that is named like audio would make ffmpeg open other files.
_FORMATS = "mov,matroska,aac,asf,amr,ogg,mp3,flac,wav,w64,aiff,au,caf,nistsphere,shn,wv,ape,ac3,avi,flv,mpegts"
_AU_HEADER = struct.Struct(">4s5I")


def is_installed() -> bool:
    return shutil.which("ffmpeg") is not None


def measure(path: str) -> tuple[int, int, int]:
    """Frames, rate and channels. A container's own figure for its length may be off, so all is decoded."""
    with _decoding(path, "pcm_s8", [], []) as (stream, rate, channels):
        size = sum(map(len, iter(lambda: stream.read(1 << 20), b"")))
    return size // channels, rate, channels


def read(path: str, start: int, frames: int, rate: int) -> NDArray[np.float32]:
    """(frames, channels)."""
    # A lossy codec needs the frames before the first one that is wanted. In WMA a seek lands off its mark.
    jump = 0 if path.lower().endswith(".wma") else max(start // rate - 1, 0)
    skip = start - jump * rate
    seek = ["-ss", str(jump)] if jump else []
    with _decoding(path, "pcm_f32be", seek, ["-t", str((skip + frames) / rate + 0.1)]) as (stream, _, channels):
        samples = np.frombuffer(stream.read(), ">f4")
    return samples.reshape(-1, channels)[skip : skip + frames].astype(np.float32)


@contextmanager
def _decoding(path: str, codec: str, seek: list[str], limit: list[str]) -> Iterator[tuple[IO[bytes], int, int]]:
    source = ["-protocol_whitelist", "file", "-format_whitelist", _FORMATS, *seek, "-i", f"file:{path}"]
    output = ["-map", "0:a:0", "-map_metadata", "-1", *limit, "-c:a", codec, "-f", "au", "pipe:1"]
    command = ["ffmpeg", "-nostdin", "-xerror", "-v", "error", *source, *output]
    # A session of its own keeps Ctrl-C from it, so that the step can finish and be saved.
    with (
        tempfile.TemporaryFile() as messages,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=messages, start_new_session=True) as process,
    ):
        assert process.stdout is not None
        if is_audio := len(header := process.stdout.read(_AU_HEADER.size)) == _AU_HEADER.size:
            _, offset, _, _, rate, channels = _AU_HEADER.unpack(header)
            process.stdout.read(offset - len(header))
            yield process.stdout, rate, channels
        failed = process.wait()
        messages.seek(0)
        report = messages.read().decode(errors="replace").strip().splitlines()
        if failed or not is_audio or any("partial file" in line or "prematurely" in line for line in report):
            reason = (report or ["no audio"])[-1].removeprefix(f"file:{path}: ").rpartition("] ")[2].rstrip(".")
            raise InputError(f"{path} cannot be read (ffmpeg: {reason}); copy it again, or convert it to FLAC")
