"""Which modules stay in eval mode or get a guard."""

from torch import nn

from ..names import Names, join
from .holds import FROZEN_NAMES, check_still_frozen, frozen_by_user, frozen_names, holds_of
from .modes import keep_in_eval, set_guard


def update_eval_modes(index: Names) -> set[str]:
    """Keep in eval mode each wholly frozen module, all inside it, and each norm with frozen statistics.

    Returns the paths of those modules.
    """
    frozen = frozen_names(index)
    live = [name for name in index.tensors if name not in frozen]
    holding = {path for name in frozen_by_user(index) for path in _enclosing(name)}
    whole = holding - {path for name in live for path in _enclosing(name)}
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
        keep_in_eval(module, module in in_eval, check_still_frozen if FROZEN_NAMES in vars(module) else None)
    for module in index.modules.values():
        set_guard(module, protected.get(module, ()))
    return eval_paths


def shared_dropout(index: Names, eval_paths: set[str]) -> tuple[str, str] | None:
    """The two paths of a dropout module that is in both a frozen part and one that trains."""
    in_eval = {index.modules[path]: path for path in eval_paths}
    for path, module in index.modules.items():
        if path not in eval_paths and module in in_eval and _is_dropout(module):
            return in_eval[module], path
    return None


def _is_dropout(module: nn.Module) -> bool:
    return isinstance(module, nn.RReLU) or ("drop" in type(module).__name__.lower() and getattr(module, "p", 1) > 0)


def _enclosing(name: str) -> list[str]:
    segments = name.split(".")
    return [".".join(segments[:length]) for length in range(len(segments))]
