"""Freezing tensors."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import nn

from ..errors import Fix, InputError, require_choice, some
from ..names import Names, join, own_tensors
from ..selectors import Selectors, as_selectors
from .modes import set_guard, set_pinned

log = logging.getLogger(__name__)

# An attribute of the module, so that it follows it through deepcopy and .to().
_HOLDS = "_frostline_holds"


@dataclass
class _Hold:
    """How many ``freeze`` calls hold a tensor, and whether it trained before the first."""

    trained: bool
    count: int = 0


class Frozen:
    """The effect of one ``freeze`` call. ``names`` lists the frozen tensors under every alias."""

    def __init__(self, index: Names, names: Iterable[str]) -> None:
        chosen = index.with_aliases(names)
        self.names = tuple(name for name in index.tensors if name in chosen)
        self._index: Names | None = index
        for name in self.names:
            module, local = index.owner(name)
            holds = vars(module).setdefault(_HOLDS, {})
            holds.setdefault(local, _Hold(index.tensors[name].requires_grad)).count += 1
        for name in self.names:
            if index.tensors[name].is_leaf:
                index.tensors[name].requires_grad_(False).grad = None
        _pin_modes(index)

    def undo(self) -> None:
        """Put back what was there. A tensor that another ``freeze`` call holds stays frozen."""
        index = self._index
        self._index = None
        if index is None:
            return
        for name in self.names:
            module, local = index.owner(name)
            holds = vars(module)[_HOLDS]
            holds[local].count -= 1
            if not holds[local].count and holds.pop(local).trained:
                own_tensors(module)[local].requires_grad_(True)
            if not holds:
                del vars(module)[_HOLDS]
        _pin_modes(index)


def freeze(model: nn.Module, patterns: Selectors, keep: Selectors = (), tied: str | None = None) -> Frozen:
    """Freeze the parameters and buffers that ``patterns`` match, except those that ``keep`` matches.

    ``tied`` ("freeze" or "train") settles a tensor of which only some aliases are matched.
    """
    index = Names(model)
    check_tied(tied)
    matched = index.tree.select(patterns)
    kept = kept_names(index, keep, matched)
    return Frozen(index, settle_ties(index, [name for name in matched if name not in kept], lambda _: tied))


def check_tied(tied: str | None) -> None:
    if tied is not None:
        require_choice("tied", tied, ["freeze", "train"])


def kept_names(index: Names, keep: Selectors, matched: Iterable[str]) -> set[str]:
    frozen = index.with_aliases(matched)
    kept: set[str] = set()
    for selector in as_selectors(keep):
        names = index.tree.select(selector)
        if frozen and frozen.isdisjoint(names):
            log.warning("keep %r has no effect: nothing that it matches is frozen.", selector)
        kept.update(names)
    return kept


def settle_ties(index: Names, names: Iterable[str], policy: Callable[[str], str | None]) -> list[str]:
    """The ``names`` that stay frozen once ``policy`` has ruled on each partly matched tie."""
    matched = dict.fromkeys(names)
    settled = []
    for name in matched:
        others = [alias for alias in index.aliases[name] if alias not in matched]
        choice = policy(name) if others else "freeze"
        if choice is None:
            raise InputError(
                f"{name} is tied to {some(others)}, which you did not freeze. They are one tensor: pass ",
                Fix("tied", "freeze"),
                " to freeze it everywhere, or ",
                Fix("tied", "train"),
                " to keep it training.",
            )
        if choice == "freeze":
            settled.append(name)
    return settled


def frozen_names(index: Names) -> set[str]:
    """What cannot change now, whether ``freeze`` or the model itself fixed it."""
    fixed = [name for name, parameter in index.parameters.items() if not parameter.requires_grad]
    buffers = [name for name in held_names(index) if index.aliases[name][0] not in index.parameters]
    return index.with_aliases([*fixed, *buffers])


def held_names(index: Names) -> set[str]:
    """What ``freeze`` holds."""
    held = (join(path, local) for path, m in index.modules.items() for local in vars(m).get(_HOLDS, ()))
    return {name for name in held if name in index.tensors}


def is_held(module: nn.Module, local: str) -> bool:
    return local in vars(module).get(_HOLDS, ())


def _enclosing(name: str) -> list[str]:
    segments = name.split(".")
    return [".".join(segments[:length]) for length in range(len(segments))]


def _pin_modes(index: Names) -> None:
    """Pin to eval mode each wholly frozen module, all inside it, and each norm with frozen statistics."""
    frozen = frozen_names(index)
    live = [name for name in index.tensors if name not in frozen]
    whole = {path for name in held_names(index) for path in _enclosing(name)}
    whole -= {path for name in live for path in _enclosing(name)}
    has_live_children = {path for name in live for path in _enclosing(name)[:-1]}
    pinned = set()
    shielded = {}
    for path, module in index.modules.items():
        held = vars(module).get(_HOLDS, ())
        buffers = [name for name in held if name in module._buffers and join(path, name) in index.stored]
        if not whole.isdisjoint([path, *_enclosing(path)]) or (buffers and path not in has_live_children):
            pinned.add(module)
        elif buffers:
            # Eval mode would cost this container its own dropout, though part of it trains.
            shielded[module] = buffers
        if "weight" in held and isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            shielded[module] = ["weight"]
    for module in index.modules.values():
        set_pinned(module, module in pinned)
    for module in index.modules.values():
        set_guard(module, shielded.get(module, ()))
