"""Mixed precision on the device that a model is on."""

from contextlib import AbstractContextManager
from itertools import chain

import torch
from torch import nn

from ..errors import Hint, InputError, require_choice
from ..names import unwrap
from .options import PRECISIONS


def overflows_in_fp16(model: nn.Module) -> bool:
    """The T5 family was trained in bf16, and its activations pass fp16's range."""
    return str(getattr(getattr(unwrap(model), "config", None), "model_type", "")).endswith("t5")


class Precision:
    """Resolves "auto" to fp32 on a CPU, and on a GPU to bf16 where it is native and fp16 otherwise."""

    def __init__(self, model: nn.Module, name: str) -> None:
        require_choice("precision", name, PRECISIONS)
        self.device = next(chain(model.parameters(), model.buffers(), [torch.empty(0)])).device
        on_gpu = self.device.type == "cuda"
        if name == "auto":
            without_bf16 = "fp32" if overflows_in_fp16(model) else "fp16"
            name = "fp32" if not on_gpu else "bf16" if torch.cuda.is_bf16_supported(False) else without_bf16
        elif name == "bf16" and on_gpu and not torch.cuda.is_bf16_supported():
            raise InputError("This GPU has no bf16. Pass ", Hint("precision", "fp16"))
        self.name = name

    def autocast(self) -> AbstractContextManager[object]:
        dtype = torch.float16 if self.name == "fp16" else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.name != "fp32")
