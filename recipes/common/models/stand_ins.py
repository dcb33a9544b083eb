"""Building a model without the random initialisation of weights that are about to be loaded."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..config import settings
from ..schema import Config
from .source import Source

#: A tensor with more values than this gets a stand-in: one block of random values, repeated.
LARGE = 1 << 17
#: A prime, so that no two rows of a matrix are alike.
_BLOCK = 16_411
_RANDOM_FILLS = (torch.ops.aten.normal_.default, torch.ops.aten.uniform_.default)


def standing_in(config: Config, source: Source) -> AbstractContextManager[Any]:
    """For building a module. If the job loads all but its ``new_layers``, its large tensors get stand-ins.

    These cost no more than touching the memory, and a trial run before the load finds values of the usual spread.
    """
    loads_weights = config.init or source.run or (config.model.pretrained and source.name != "smoke")
    if not loads_weights or settings.selectors(config.keymap.skip):
        return nullcontext()
    return _StandIns()  # type: ignore[no-untyped-call]


def initialize(model: Any, tensors: Collection[Tensor]) -> None:
    """Replace any stand-ins among ``tensors`` of a transformers model, as from_pretrained fills what a file lacks."""
    if not (wanted := {tensor for tensor in tensors if tensor.numel() > LARGE}):
        return
    for module in model.modules():
        module._is_hf_initialized = False
    for tensor in chain(model.parameters(), model.buffers()):
        tensor._is_hf_initialized = tensor not in wanted
    model.initialize_weights()


class _StandIns(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op not in _RANDOM_FILLS or args[0].numel() <= LARGE or not args[0].is_contiguous():
            return op(*args, **kwargs or {})
        flat = args[0].view(-1)
        block = op(flat.new_empty(_BLOCK), *args[1:], **kwargs or {})
        end = len(flat) - len(flat) % _BLOCK
        flat[:end].view(-1, _BLOCK).copy_(block)
        flat[end:].copy_(block[: len(flat) - end])
        return args[0]
