"""What gets attached to a model's layers: checkpointing and compiling by us, and hooks by anyone."""

import os
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ....core.errors import InputError
from ....core.freezing.lora import add_update
from ..schema import TrainerConfig


def wrap_layers(layers: Iterable[nn.Module], trainer: TrainerConfig) -> None:
    """Apply the trainer's options, with no change to any tensor's name. Scoring and the cache run a layer plain."""
    for layer in layers:
        trained = layer.forward
        if trainer.compile:
            trained = torch.compile(trained, dynamic=True)
        if trainer.activation_checkpointing:
            trained = partial(checkpoint, trained, use_reentrant=False)
        if trained != layer.forward:
            vars(layer)["forward"] = partial(_either, layer.forward, trained)


def has_hook(module: nn.Module) -> bool:
    """Our own adapters aside, which their tensors describe in full."""
    after = [hook for hook in module._forward_hooks.values() if hook is not add_update]
    hooks = (module._forward_pre_hooks, after, module._backward_pre_hooks, module._backward_hooks)
    return any(hooks) or bool(nn.modules.module._has_any_global_hook())


def is_adapted(module: nn.Module) -> bool:
    """True where code acts on the module that no digest of its weights would show. torch's own weight norm is not."""
    steps = module if isinstance(module, nn.utils.parametrize.ParametrizationList) else ()
    return has_hook(module) or any(not type(step).__module__.startswith("torch.") for step in steps)


def check_compiler(trainer: TrainerConfig, device: torch.device) -> None:
    compiler = os.environ.get("CXX", "cl" if os.name == "nt" else "c++")
    if trainer.compile and device.type == "cpu" and not shutil.which(compiler):
        fault = f"trainer.compile needs a C++ compiler, and {compiler} is not installed."
        raise InputError(f"{fault} Install one, or set CXX.")


def _either(plain: Callable[..., Any], trained: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return (trained if torch.is_grad_enabled() else plain)(*args, **kwargs)
