"""Activation checkpointing and torch.compile, layer by layer, with no change to any tensor's name."""

import os
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ....core.errors import InputError
from ..schema import TrainerConfig


def wrap_layers(layers: Iterable[nn.Module], trainer: TrainerConfig, method: str = "forward") -> None:
    """Apply the trainer's options to each layer's ``method``. Scoring and the encoder cache run it plain."""
    for layer in layers if trainer.activation_checkpointing or trainer.compile else ():
        plain = trained = getattr(layer, method)
        if trainer.compile:
            trained = torch.compile(trained, dynamic=True)
        if trainer.activation_checkpointing:
            trained = partial(checkpoint, trained, use_reentrant=False)
        vars(layer)[method] = partial(_either, plain, trained)


def check_compiler(trainer: TrainerConfig, device: torch.device) -> None:
    compiler = os.environ.get("CXX", "cl" if os.name == "nt" else "c++")
    if trainer.compile and device.type == "cpu" and not shutil.which(compiler):
        raise InputError(
            f"trainer.compile needs a C++ compiler, and {compiler} is not installed. Install one, or set CXX."
        )


def _either(plain: Callable[..., Any], trained: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return (trained if torch.is_grad_enabled() else plain)(*args, **kwargs)
