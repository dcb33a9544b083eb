"""From the encoder's states to tokens."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .attention import Memory
from .files import WhisperFiles
from .model import Heard, Whisper


class Decoding:
    """Some rows' decoders, each at the end of what it has been given."""

    def __init__(self, model: Whisper, heard: Heard) -> None:
        self._model = model
        self._heard = model.encode(heard)
        self._memory: Memory = {}

    def advance(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        """The logits after ``tokens``: any number for each row at first, and then one."""
        given = torch.tensor(tokens, device=self._heard.values.device)
        rows, length = given.shape
        last = torch.arange(length - 1, rows * length, length, device=given.device)
        logits: Tensor = self._model(self._heard, given, last, self._memory)
        return logits

    def keep(self, rows: list[int]) -> None:
        if self._heard.real is not None:
            self._heard = replace(self._heard, real=self._heard.real[rows])
        self._memory = {attention: (keys[rows], values[rows]) for attention, (keys, values) in self._memory.items()}


def greedy_search(model: Whisper, heard: Heard, prompt: Sequence[int], text: WhisperFiles) -> list[list[int]]:
    """Each clip's tokens after the prompt. A finished clip leaves the batch, so one that loops costs little."""
    decoding = Decoding(model, heard)
    outputs: list[list[int]] = [[] for _ in heard.values]
    active = outputs
    for length in range(len(prompt), text.max_length):
        is_first = length == len(prompt)
        logits = decoding.advance([prompt if is_first else output[-1:] for output in active])
        logits[:, text.suppressed + text.suppressed_first if is_first else text.suppressed] = -torch.inf
        chosen = logits.argmax(-1).tolist()
        going = [row for row, token in enumerate(chosen) if token != text.end]
        for row in going:
            active[row].append(chosen[row])
        if not going:
            break
        if len(going) < len(active):
            active = [active[row] for row in going]
            decoding.keep(going)
    return outputs
