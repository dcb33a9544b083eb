"""The frames of an MP3 file. libsndfile seeks in one by reading all that comes before, and then decodes noisily."""

import mmap
import os
import re
import struct
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, product

#: In kbit/s, for MPEG-1 and for the later versions. A header counts them from 1.
_BIT_RATES = (
    (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
)
#: The start of a Layer III header, after any padding of a tag.
_HEADER = re.compile(rb"\0*(\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..)", re.DOTALL)
#: In a first frame that describes the file: flags which say that a count of frames and one of bytes follow.
_COUNTS = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f](.{4})(.{4})", re.DOTALL)
#: The same frame as LAME and ffmpeg write it, with the count of frames, and of the samples added at both ends.
_LAME = re.compile(rb"(?:Xing|Info)\0\0\0\x0f(.{4}).{108}(?:LAME|Lav[cf]).{17}(.{3})", re.DOTALL)
_TAG = re.compile(b"APETAGEX|LYRICSBEGIN")
_FRAMES_BETWEEN_POINTS = 256
#: A frame's samples overlap those of the two before it, and its bits may lie up to 511 bytes back.
_OVERLAPPING_FRAMES = 2
_RESERVOIR_FRAMES = 64
#: In samples. A decoder takes its own delay and the encoder's off a file's start.
_DECODER_DELAY = 529
_MOST_DELAY = 4095 + _DECODER_DELAY
_SLACK_BYTES = 4096
_LEAST_MAPPED_BYTES = 1 << 20


class Mp3:
    def __init__(self, path: str) -> None:
        with open(path, "rb", buffering=0) as stream:
            is_short = os.fstat(stream.fileno()).st_size < _LEAST_MAPPED_BYTES
            content = stream.readall() if is_short else mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        self._content = content
        tag_size = sum(byte << 7 * (3 - n) for n, byte in enumerate(content[6:10]))
        self._start = 10 + tag_size if content[:3] == b"ID3" else 0
        first_frame = content[self._start : self._start + 2048]
        self.states_its_length = b"Xing" in first_frame or b"Info" in first_frame
        self._counts = _COUNTS.search(first_frame)
        found = _HEADER.match(first_frame)
        self._header = found[1] if found else bytes(4)
        self._first = self._start + (found.start(1) if found else 0)
        self._sizes = _frame_sizes(self._header[1], self._header[2] & 0x0C)
        self._samples = 1152 if self._header[1] & 8 else 576

    def described(self) -> tuple[int, int, int] | None:
        """Length, rate and channels, where LAME's tag gives them. To start a decoder takes longer than all else."""
        if not (self._sizes and (tag := _LAME.match(self._content, self._first + _side_info_end(self._header)))):
            return None
        delay, padding = divmod(int.from_bytes(tag[2]), 4096)
        length = int.from_bytes(tag[1]) * self._samples - delay - max(padding, _DECODER_DELAY)
        return max(length, 0), _rate(self._header[1], self._header[2]), 1 if self._header[3] >> 6 == 3 else 2

    def is_joined(self) -> bool:
        """Whether more audio follows what the first frame describes."""
        if not self._counts:
            return False
        end = self._start + int.from_bytes(self._counts[2])
        following = self._content[end : end + 1024]
        has_another = re.search(rb"\xff[\xe0-\xff].{2,34}(Xing|Info)\0\0\0", following, re.DOTALL)
        return bool(has_another or (len(self._content) - end > 2048 and not _TAG.search(following)))

    def index(self, length: int) -> tuple[int, list[int]] | None:
        """The length in samples, and the byte offset of every 256th frame. None unless the frames are all in order.

        ``length`` is libsndfile's, which is a guess where the file states none.
        """
        starts = self._starts(self._first, len(self._content))
        if self.states_its_length:
            is_whole = self._counts and len(starts) - 2 >= int.from_bytes(self._counts[1]) > 0
            return (length, starts[1::_FRAMES_BETWEEN_POINTS]) if is_whole else None
        rest = self._content[starts[-1] : starts[-1] + _SLACK_BYTES]
        if not starts[1:] or (len(rest) == _SLACK_BYTES and not _TAG.search(rest)):
            return None
        counted = (len(starts) - 1) * self._samples
        # libsndfile never reads past its guess. One that loses next to nothing spares a clip its excerpt.
        is_near = length < counted and len(self._content) - starts[length // self._samples] < _SLACK_BYTES
        return length if is_near else counted, starts[::_FRAMES_BETWEEN_POINTS]

    def excerpt(self, points: Sequence[int], start: int, length: int) -> tuple[bytes, int]:
        """A short MP3 file with these samples, and the number of samples that it has before them."""
        first = max(start // self._samples - _OVERLAPPING_FRAMES, 0)
        last = (start + length + _MOST_DELAY) // self._samples + 1
        point = max(first - _RESERVOIR_FRAMES, 0) // _FRAMES_BETWEEN_POINTS
        starts = self._starts(points[point], last - point * _FRAMES_BETWEEN_POINTS)
        frames = [self._content[one:other] for one, other in pairwise(starts)]
        lead = first - point * _FRAMES_BETWEEN_POINTS
        reservoir = b"".join(frame[_side_info_end(frame) :] for frame in frames[:lead][-_RESERVOIR_FRAMES:])
        # The smallest frame comes first, so that a guess at the length is too long. The largest holds the reservoir.
        silence = [self._silent_frame(1, b""), self._silent_frame(14, reservoir)]
        body = b"".join([*silence, *frames[lead:]])
        # With the file's own first frame, the decoder takes the same delay off the excerpt as off the file.
        head = self._content[self._first : points[0]]
        if counts := _COUNTS.search(head):
            stated = struct.pack(">2I", int.from_bytes(counts[1]) + len(silence), len(head) + len(body))
            head = head[: counts.start(1)] + stated + head[counts.end(2) :]
        return head + body, start - (first - len(silence)) * self._samples

    def _starts(self, position: int, most: int) -> list[int]:
        """The offsets of up to ``most`` whole frames in a row, and then that of the last one's end."""
        content, size_of = self._content, self._sizes.get
        starts = [position]
        for _ in range(most):
            if not (size := size_of(content[position : position + 3])):
                break
            starts.append(position := position + size)
        return starts[:-1] if position > len(content) else starts

    def _silent_frame(self, bit_rate: int, reservoir: bytes) -> bytes:
        header = bytes([0xFF, self._header[1] | 1, bit_rate << 4 | self._header[2] & 0x0C, self._header[3]])
        room = self._sizes.get(header[:3], 0) - _side_info_end(header)
        return header.ljust(_side_info_end(header), b"\0") + reservoir[-room:].rjust(room, b"\0")


@cache
def _frame_sizes(version: int, rate_bits: int) -> dict[bytes, int]:
    """The first three bytes of each header of one stream -> its frame's size. ``version`` is their second byte."""
    is_later = not version & 8
    if not version or rate_bits == 0x0C:
        return {}
    sizes = {}
    bit_rates = enumerate(_BIT_RATES[is_later], 1)
    for (index, bit_rate), no_checksum, padding, private in product(bit_rates, (0, 1), (0, 1), (0, 1)):
        header = bytes([0xFF, version & ~1 | no_checksum, index << 4 | rate_bits | padding << 1 | private])
        sizes[header] = (72_000 if is_later else 144_000) * bit_rate // _rate(version, rate_bits) + padding
    return sizes


def _rate(second: int, third: int) -> int:
    """From those bytes of a header. MPEG-2 halves the rates, and MPEG-2.5 does so again."""
    return (44_100, 48_000, 32_000)[third >> 2 & 3] >> ((not second & 8) + (not second & 16))


def _side_info_end(frame: bytes) -> int:
    """Past the header, any checksum and the side information lie the bits of this frame and of later ones."""
    mono, stereo = (17, 32) if frame[1] & 8 else (9, 17)
    return (4 if frame[1] & 1 else 6) + (mono if frame[3] >> 6 == 3 else stereo)
