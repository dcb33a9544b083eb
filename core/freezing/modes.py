"""Keeping frozen modules in eval mode, and guarding those for which eval mode is not enough.

All state lives in a module's own attributes, so that it follows the module through deepcopy.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

#: On a module that is kept in eval mode: the mode that it was last told to be in.
_ASKED = "_frostline_asked_mode"
_FUSING = (nn.TransformerEncoder, nn.TransformerEncoderLayer)


def keep_in_eval(module: nn.Module, enabled: bool, before_train: Callable[[nn.Module], None] | None = None) -> None:
    """``before_train`` gets the module whenever its mode is about to be set."""
    attributes = vars(module)
    if enabled and _ASKED not in attributes:
        attributes[_ASKED] = module.training
        module.training = False
    elif not enabled and _ASKED in attributes:
        module.training = attributes.pop(_ASKED)
    if enabled or before_train:
        attributes["train"] = partial(_train, module, before_train)
    elif getattr(attributes.get("train"), "func", None) is _train:
        del attributes["train"]


def _train(module: nn.Module, before: Callable[[nn.Module], None] | None, mode: bool = True) -> nn.Module:
    if before:
        before(module)
    type(module).train(module, mode)
    if _ASKED in vars(module):
        vars(module)[_ASKED] = mode
        module.training = False
    return module


@contextmanager
def modes_restored(model: nn.Module) -> Iterator[None]:
    """Each module gets its own mode back. The root's says nothing of the others'."""
    saved = [(module, vars(module).get(_ASKED, module.training), module.training) for module in model.modules()]
    try:
        yield
    finally:
        for module, asked, training in saved:
            if _ASKED in vars(module):
                vars(module)[_ASKED] = asked
                module.training = False
            elif module.training != training:
                module.training = training


def set_guard(module: nn.Module, protected: Collection[str]) -> None:
    """Call after ``keep_in_eval``. ``protected`` names frozen tensors that the module's forward might write to."""
    if isinstance(module, torch.jit.ScriptModule):
        return
    attributes = vars(module)
    if getattr(attributes.get("forward"), "func", None) is _guarded_forward:
        del attributes["forward"]
    has_frozen_modules = isinstance(module, (nn.RNNBase, *_FUSING)) and any(_ASKED in vars(m) for m in module.modules())
    if (protected or has_frozen_modules) and "forward" not in attributes:
        attributes["forward"] = partial(_guarded_forward, module, tuple(protected))


def _guarded_forward(module: nn.Module, protected: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
    with ExitStack() as undo:
        for name in protected:
            table: dict[str, Any] = module._buffers if name in module._buffers else module._parameters
            undo.callback(table.__setitem__, name, table[name])
            table[name] = table[name].clone()
        if isinstance(module, nn.RNNBase) and torch.is_grad_enabled() and not module.training:
            # cuDNN has no backward pass in eval mode. Without dropout the two modes agree.
            undo.callback(vars(module).update, training=False, dropout=module.dropout)
            module.training = True
            module.dropout = 0.0
        if isinstance(module, _FUSING) and vars(module).get(_ASKED, module.training):
            # torch takes a layer in eval mode as leave to use inference kernels, which fail in training.
            undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
        return type(module).forward(module, *args, **kwargs)
