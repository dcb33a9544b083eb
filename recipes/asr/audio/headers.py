"""Whether a file holds what its header says. libsndfile reads a part of it without a word."""

import os
import re
from typing import BinaryIO

import soundfile

CUT_SHORT = "is cut short; copy it again"
_JOINED = "holds more than its header says, as files joined with cat do; list the parts, or convert it with ffmpeg"
# A program that writes to a pipe cannot know the length, and puts in one near the largest that the format takes.
_UNKNOWN_LENGTH = 0x7F000000
_UNKNOWN_LONG_LENGTH = 1 << 62
_SIZES = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_OGG_HEADER = 27


def find_fault(path: str, file: soundfile.SoundFile) -> str | None:
    unknown = _UNKNOWN_LONG_LENGTH if file.format in ("RF64", "W64") else _UNKNOWN_LENGTH
    if any(int(real) + 64 < int(stated) < unknown for stated, real in _SIZES.findall(file.extra_info)):
        return CUT_SHORT
    with open(path, "rb") as stream:
        if file.format == "NIST":
            stated = re.search(rb"sample_count -i (\d{1,18})", stream.read(1024))
            is_whole = not stated or int(stated[1]) <= file.frames or int(stated[1]) == file.frames * file.channels
            return None if is_whole else CUT_SHORT
        check = {"OGG": _of_ogg, "MP3": _of_mp3}.get(file.format)
        return check(stream, os.path.getsize(path)) if check else None


def states_its_length(path: str) -> bool:
    """For an MP3."""
    with open(path, "rb") as stream:
        return re.search(b"Xing|Info", _first_frame(stream)[1]) is not None


def _first_frame(stream: BinaryIO) -> tuple[int, bytes]:
    head = stream.read(10)
    start = stream.seek(10 + sum(byte << 7 * (3 - n) for n, byte in enumerate(head[6:])) if head[:3] == b"ID3" else 0)
    return start, stream.read(2048)


def _of_mp3(stream: BinaryIO, size: int) -> str | None:
    start, frame = _first_frame(stream)
    # Its flags say that a count of frames and a count of bytes follow.
    if not (counts := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", frame, re.DOTALL)):
        return None
    end = stream.seek(start + int.from_bytes(counts[1]))
    following = stream.read(1024)
    is_tag = re.search(b"APETAGEX|LYRICSBEGIN", following)
    has_another = re.search(rb"\xff[\xe0-\xff].{2,34}(Xing|Info)\0\0\0", following, re.DOTALL)
    return _JOINED if has_another or (size - end > 2048 and not is_tag) else None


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
            return _JOINED
        has_begun = not is_first_page
    return None
