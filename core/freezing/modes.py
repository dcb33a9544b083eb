"""Keeping frozen modules in eval mode, and guarding those for which eval mode is not enough.

All state lives in a module's own attributes, so that it follows the module through deepcopy.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import nn

from ..names import Names, join
from .holds import FROZEN_NAMES, check_still_frozen, frozen_by_user, frozen_names, holds_of

#: On a module that is kept in eval mode: the mode that it was last told to be in.
_ASKED = "_frostline_asked_mode"
_FUSING = (nn.TransformerEncoder, nn.TransformerEncoderLayer)


def update_eval_modes(index: Names) -> set[str]:
    """Keep in eval mode each wholly frozen module, all inside it, and each norm with frozen statistics.

    Returns the paths of those modules.
    """
    live = index.tensors.keys() - frozen_names(index)
    whole = {path for name in frozen_by_user(index) for path in _enclosing(name)}
    whole -= {path for name in live for path in _enclosing(name)}
    has_live_children = {path for name in live for path in _enclosing(name)[:-1]}
    eval_paths = set()
    protected = {}
    for path, module in index.modules.items():
        held = holds_of(module)
        buffers = [name for name in held if name in module._buffers and join(path, name) in index.stored]
        if not whole.isdisjoint([path, *_enclosing(path)]) or (buffers and path not in has_live_children):
            eval_paths.add(path)
        elif buffers:
            # Eval mode would cost this container its own dropout, though part of it trains.
            protected[module] = buffers
        if "weight" in held and isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            protected[module] = ["weight"]
    in_eval = {index.modules[path] for path in eval_paths}
    for module in index.modules.values():
        _keep_in_eval(module, module in in_eval)
        is_delicate = isinstance(module, (nn.RNNBase, *_FUSING)) and not in_eval.isdisjoint(module.modules())
        _set_guard(module, protected.get(module, ()), module in protected or is_delicate)
    return eval_paths


def shared_dropout(index: Names, eval_paths: set[str]) -> tuple[str, str] | None:
    """The two paths of a dropout module that is in both a frozen part and one that trains."""
    in_eval = {index.modules[path]: path for path in eval_paths}
    for path, module in index.modules.items():
        prob = getattr(module, "p", 1)
        drops = isinstance(module, nn.RReLU) or ("drop" in type(module).__name__.lower() and prob)
        if drops and module in in_eval and path not in eval_paths:
            return in_eval[module], path
    return None


@contextmanager
def modes_restored(model: nn.Module) -> Iterator[None]:
    """Each module gets its own mode back. The root's says nothing of the others'."""
    saved = [(module, vars(module).get(_ASKED, module.training)) for module in model.modules()]
    try:
        yield
    finally:
        for module, mode in saved:
            _set_mode(module, mode)


def _set_mode(module: nn.Module, mode: bool) -> None:
    if _ASKED in vars(module):
        vars(module)[_ASKED] = mode
        mode = False
    if module.training != mode:  # a module's setattr is slow
        module.training = mode


def _keep_in_eval(module: nn.Module, enabled: bool) -> None:
    attributes = vars(module)
    mode = attributes.pop(_ASKED, module.training)
    if enabled:
        attributes[_ASKED] = mode
    _set_mode(module, mode)
    if enabled or FROZEN_NAMES in attributes:
        attributes["train"] = partial(_train, module)
    elif getattr(attributes.get("train"), "func", None) is _train:
        del attributes["train"]


def _train(module: nn.Module, mode: bool = True) -> nn.Module:
    if FROZEN_NAMES in vars(module):
        check_still_frozen(module)
    type(module).train(module, mode)
    if _ASKED in vars(module):
        _set_mode(module, mode)
    return module


def _set_guard(module: nn.Module, protected: Collection[str], enabled: bool) -> None:
    """``protected`` names frozen tensors that the module's forward might write to."""
    attributes = vars(module)
    if getattr(attributes.get("forward"), "func", None) is _guarded_forward:
        del attributes["forward"]
    if enabled and "forward" not in attributes and not isinstance(module, torch.jit.ScriptModule):
        # transformers' generate reads the signature of forward.
        guard = partial(_guarded_forward, module, tuple(protected))
        attributes["forward"] = update_wrapper(guard, module.forward, assigned=(), updated=())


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


def _enclosing(name: str) -> list[str]:
    segments = name.split(".")
    return [".".join(segments[:length]) for length in range(len(segments))]
