"""The merged window: Whisper's padding as a few weighted positions.

The decoder needs the padding, but after the convolutions each padded frame is one vector plus its
position. So a block of them can stand as one, with log(size) added to its attention scores.
That is proportional attention, as in token merging (Bolya et al., 2023).
"""

import heapq
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...common.models.devices import send

#: Frames of padding that stay as they are: after the clip, and at the window's end, where every Whisper has sinks.
_AFTER_CLIP = 10
TAIL = 16
#: The first blocks after those are small. They end so many frames on.
_FIRST_ENDS = (2, 4, 8, 12, 20, 28, 44, 60)
#: A clip of up to a second is least forgiving. It keeps so many frames, and its padding gets so many more blocks.
_SHORT = 60
_MORE_FOR_SHORT = 64
#: Merging must save at least so many frames.
_LEAST_GAIN = 48
#: The features go on for two more frames: one of plain padding, and one that sees the window's edge.
SPARE = 2


@dataclass(frozen=True)
class Merging:
    """How the padding of a window of ``frames`` is cut into blocks. fitting.py chooses that for a model."""

    frames: int
    blocks: int = 96
    #: A block stands as the "mean" of its frames, or as the frame in its "middle".
    pooling: str = "mean"
    #: The frames that draw most attention. Each is a block of its own.
    sinks: tuple[int, ...] = ()

    def feature_frames(self, clip_frames: int) -> int:
        """How many of the window's frames need features. All of them, where merging would gain too little."""
        kept = max(clip_frames + _AFTER_CLIP, _SHORT)
        if kept == _SHORT + _MORE_FOR_SHORT:  # it would be as long as a short clip, and ``bias`` goes by the length
            kept += 1
        return kept + SPARE if kept + self._blocks_after(kept) + _LEAST_GAIN <= self.frames else self.frames

    def length(self, feature_frames: int) -> int:
        """That of a merged clip."""
        kept = feature_frames - SPARE
        return self.frames if feature_frames == self.frames else kept + self._blocks_after(kept)

    def merge(self, convolved: Tensor, positions: Tensor) -> Tensor:
        """One clip's input to the encoder's layers. Both arguments are (time, width)."""
        if len(convolved) == self.frames:
            return convolved + positions
        kept = len(convolved) - SPARE
        padding, edge = convolved[kept:].split(1)
        contents = torch.cat([convolved[:kept], padding.expand(self._blocks_after(kept) - 1, -1), edge])
        bounds = self.bounds(kept)
        if self.pooling == "middle":
            return contents + positions[send((bounds[:-1] + bounds[1:]) // 2, positions.device)]
        frames = torch.arange(self.frames, device=positions.device)
        return contents + functional.embedding_bag(frames, positions, send(bounds[:-1], positions.device))

    def bias(self, lengths: list[int]) -> Tensor:
        """(batch, positions) for merged clips of these lengths: log(size), and minus infinity past a clip's end."""
        sizes = [self.bounds(self._kept(length)).diff().float() for length in lengths]
        return pad_sequence(sizes, batch_first=True).log()

    def bounds(self, kept: int) -> Tensor:
        """The frame at which each position starts, and the window's end, where the first ``kept`` frames stay."""
        if kept == self.frames:
            return torch.arange(self.frames + 1)
        return torch.tensor([*range(kept), *_block_starts(self, kept, self._blocks_after(kept)), self.frames])

    def _blocks_after(self, kept: int) -> int:
        return self.blocks + (_MORE_FOR_SHORT if kept == _SHORT else 0)

    def _kept(self, length: int) -> int:
        if length == self.frames:
            return length
        return _SHORT if length == _SHORT + self._blocks_after(_SHORT) else length - self.blocks


@cache
def _block_starts(merging: Merging, kept: int, count: int) -> list[int]:
    """The largest block is halved until there are ``count``."""
    end = merging.frames
    cuts = {kept, *(kept + offset for offset in _FIRST_ENDS), *range(end - TAIL, end + 1)}
    cuts |= {cut for sink in merging.sinks if sink >= kept for cut in (sink, sink + 1)}
    blocks = sorted((start - stop, start, stop) for start, stop in pairwise(sorted(cuts)))
    while len(blocks) < count:
        _, start, stop = heapq.heappop(blocks)
        middle = (start + stop) // 2
        heapq.heappush(blocks, (start - middle, start, middle))
        heapq.heappush(blocks, (middle - stop, middle, stop))
    return sorted(start for _, start, _ in blocks)
