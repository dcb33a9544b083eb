"""The merged window: Whisper's padding as a few weighted means.

The decoder needs the padding, but after the convolutions each padded frame is one vector plus its
position. So a block of them can stand as its mean, with log(size) added to its attention scores.
That is proportional attention, as in token merging (Bolya et al., 2023).
"""

from functools import cache
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

#: Frames of padding that stay as they are: after the clip, and at the window's end, where attention sinks.
AFTER_CLIP = 10
SINKS = 16
BLOCKS = 64
#: The features go on for two more frames: one of plain padding, and one that sees the window's edge.
SPARE = 2


def gains(kept: int, frames: int) -> bool:
    """Whether a window of ``frames``, of which the first ``kept`` stay, is worth merging."""
    return frames - kept - SINKS >= 2 * BLOCKS


@cache
def sizes(kept: int, frames: int) -> tuple[int, ...]:
    """How many frames each position stands for. Blocks grow 2, 2, 4, 4, 8, ... up to an even share of the rest."""
    if kept == frames:
        return (1,) * frames
    blocks: list[int] = []
    rest = frames - kept - SINKS
    for number in range(BLOCKS):
        blocks.append(min(2 << number // 2, rest // (BLOCKS - number)))
        rest -= blocks[-1]
    return (*[1] * kept, *blocks, *[1] * SINKS)


def merge(convolved: Tensor, positions: Tensor) -> Tensor:
    """One clip's input to the encoder's layers. Both arguments are (time, width)."""
    frames = len(positions)
    if len(convolved) == frames:
        return convolved + positions
    padding, edge = convolved[-SPARE:].split(1)
    contents = torch.cat([convolved[:-SPARE], padding.expand(BLOCKS + SINKS - 1, -1), edge])
    starts = torch.tensor([0, *accumulate(sizes(len(convolved) - SPARE, frames)[:-1])], device=positions.device)
    return contents + functional.embedding_bag(torch.arange(frames, device=positions.device), positions, starts)


def attention_bias(lengths: list[int], frames: int) -> Tensor:
    """(batch, positions) for merged clips of these lengths: log(size), and minus infinity past a clip's end."""
    kept = [length if length == frames else length - BLOCKS - SINKS for length in lengths]
    return pad_sequence([torch.tensor(sizes(count, frames), dtype=torch.float32) for count in kept], True).log()
