"""Whether a file holds what its header says. libsndfile reads a part of it without a word."""

import os
import re
from typing import BinaryIO

import soundfile

CUT_SHORT = "is cut short; copy it again"
JOINED = "holds more than its header says, as files joined with cat do; list the parts, or convert it with ffmpeg"
# A program that writes to a pipe cannot know the length, and puts in one near the largest that the format takes.
_UNKNOWN_LENGTH = 0x7F000000
_UNKNOWN_LONG_LENGTH = 1 << 62
_SIZES = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_OGG_HEADER = 27


def find_fault(path: str, file: soundfile.SoundFile) -> str | None:
    if (kind := file.format) in ("NIST", "OGG"):
        with open(path, "rb") as stream:
            return _of_sphere(stream, file) if kind == "NIST" else _of_ogg(stream, os.path.getsize(path))
    unknown = _UNKNOWN_LONG_LENGTH if kind in ("RF64", "W64") else _UNKNOWN_LENGTH
    is_cut = any(int(real) + 64 < int(stated) < unknown for stated, real in _SIZES.findall(file.extra_info))
    return CUT_SHORT if is_cut else None


def _of_sphere(stream: BinaryIO, file: soundfile.SoundFile) -> str | None:
    stated = re.search(rb"sample_count -i (\d{1,18})", stream.read(1024))
    is_whole = not stated or int(stated[1]) <= file.frames or int(stated[1]) == file.frames * file.channels
    return None if is_whole else CUT_SHORT


def _of_ogg(stream: BinaryIO, size: int) -> str | None:
    """A recorder that is stopped leaves no end mark, but does leave whole pages."""
    has_begun = False
    while (header := stream.read(_OGG_HEADER)) and b"OggS".startswith(header[:4]):
        if len(header) < _OGG_HEADER or len(lengths := stream.read(header[-1])) < header[-1]:
            return CUT_SHORT
        if stream.seek(sum(lengths), os.SEEK_CUR) > size:
            return CUT_SHORT
        is_first_page = bool(header[5] & 2)
        if is_first_page and has_begun:
            return JOINED
        has_begun = not is_first_page
    return None
