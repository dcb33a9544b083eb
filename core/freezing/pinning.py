"""Which modules stay in eval mode or get a guard, also after a layer has been replaced."""

import logging
from functools import partial

from torch import nn

from ..errors import some
from ..names import Names, join, own_tensors, unwrap
from .holds import HOLDS, frozen_names, held_names, holds_of
from .modes import set_guard, set_pinned

log = logging.getLogger(__name__)


def pin_modes(index: Names) -> set[str]:
    """Pin to eval mode each wholly frozen module, all inside it, and each norm with frozen statistics.

    Returns the paths of those modules.
    """
    frozen = frozen_names(index)
    live = [name for name in index.tensors if name not in frozen]
    holding = {path for name in held_names(index) for path in _enclosing(name)}
    whole = holding - {path for name in live for path in _enclosing(name)}
    has_live_children = {path for name in live for path in _enclosing(name)[:-1]}
    pinned = set()
    shielded = {}
    for path, module in index.modules.items():
        held = holds_of(module)
        buffers = [name for name in held if name in module._buffers and join(path, name) in index.stored]
        if not whole.isdisjoint([path, *_enclosing(path)]) or (buffers and path not in has_live_children):
            pinned.add(path)
        elif buffers:
            # Eval mode would cost this container its own dropout, though part of it trains.
            shielded[module] = buffers
        if "weight" in held and isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            shielded[module] = ["weight"]
    in_eval = {index.modules[path] for path in pinned}
    for path, module in index.modules.items():
        children = {
            name: index.modules[join(path, name)] for name, _ in module._modules.items() if join(path, name) in holding
        }
        set_pinned(module, module in in_eval, partial(_follow_edits, path, children) if children else None)
    for module in index.modules.values():
        set_guard(module, shielded.get(module, ()))
    return pinned


def warn_of_shared_dropout(index: Names, pinned: set[str]) -> None:
    in_eval = {index.modules[path]: path for path in pinned}
    for path, module in index.modules.items():
        if path not in pinned and module in in_eval and _is_dropout(module):
            log.warning(
                "%s and %s are one %s, so freezing switches it off in both places. Give each part its own.",
                *(in_eval[module], path, type(module).__name__),
            )


def _is_dropout(module: nn.Module) -> bool:
    return isinstance(module, nn.RReLU) or ("drop" in type(module).__name__.lower() and getattr(module, "p", 1) > 0)


def _follow_edits(path: str, children: dict[str, nn.Module], parent: nn.Module) -> None:
    """``children`` are those of ``parent`` that held frozen tensors when it was last pinned."""
    present = {name: unwrap(child) for name, child in parent._modules.items() if child is not None}
    if replaced := [name for name, child in children.items() if present.get(name, child) is not child]:
        lost = [join(join(path, name), key) for name in replaced for key in _hand_on(children[name], present[name])]
        if lost:
            log.warning(
                "%s: replaced since freeze, and so no longer frozen. To freeze them, call it again.", some(lost)
            )
        pin_modes(Names(parent))


def _hand_on(old: nn.Module, new: nn.Module) -> list[str]:
    """A layer that has taken over frozen tensors, as a converted norm has, takes their holds. Returns the others."""
    successors = Names(new).modules
    moved_along = set(successors.values())
    lost = []
    for path, module in Names(old).modules.items():
        if (holds := holds_of(module)) and module not in moved_along:
            tensors = own_tensors(successors[path]) if path in successors else {}
            if all(local in tensors and not tensors[local].requires_grad for local in holds):
                vars(successors[path]).setdefault(HOLDS, holds)
            else:
                lost += [join(path, local) for local in holds]
    return lost


def _enclosing(name: str) -> list[str]:
    segments = name.split(".")
    return [".".join(segments[:length]) for length in range(len(segments))]
