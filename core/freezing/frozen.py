"""Freezing tensors."""

from collections import Counter
from collections.abc import Callable, Iterable

from torch import nn

from ..errors import Hint, InputError, require_choice, some
from ..names import Names, own_tensors
from ..selectors import Selectors, as_selectors
from .holds import FROZEN_NAMES, HOLDS, Hold, holds_of
from .modes import shared_dropout, update_eval_modes


class Frozen:
    """The effect of one ``freeze`` call. ``names`` lists the frozen tensors under every alias."""

    def __init__(self, index: Names, names: Iterable[str]) -> None:
        chosen = {other for name in names for other in index.sharers[name]}
        self.names = tuple(name for name in index.tensors if name in chosen)
        self._index: Names | None = index
        for name in self.names:
            module, local = index.owner(name)
            holds = vars(module).setdefault(HOLDS, {})
            holds.setdefault(local, Hold(index.tensors[name].requires_grad)).count += 1
        for name in self.names:
            if index.tensors[name].is_leaf:
                index.tensors[name].requires_grad_(False).grad = None
        _count_names(index.modules[""], self.names, 1)
        if shared := shared_dropout(index, update_eval_modes(index)):
            self.undo()
            raise InputError(
                f"{' and '.join(shared)} are one dropout module, so freezing would switch it off in the part that "
                "trains too. Give each part its own."
            )

    def undo(self) -> None:
        """Put back what was there. A tensor that another ``freeze`` call holds stays frozen."""
        index = self._index
        self._index = None
        if index is None:
            return
        for name in self.names:
            module, local = index.owner(name)
            holds = holds_of(module)
            holds[local].count -= 1
            if not holds[local].count:
                holds.pop(local).release(own_tensors(module).get(local))
            if not holds:
                del vars(module)[HOLDS]
        _count_names(index.modules[""], self.names, -1)
        update_eval_modes(index.current())


def _count_names(model: nn.Module, names: Iterable[str], change: int) -> None:
    counts: Counter[str] = vars(model).pop(FROZEN_NAMES, Counter())
    counts.update(dict.fromkeys(names, change))
    if positive := +counts:
        vars(model)[FROZEN_NAMES] = positive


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
            raise InputError(
                f"keep {selector!r} has no effect: nothing that it matches is frozen. "
                "Leave it out, or freeze the part that it lies in."
            )
        kept.update(names)
    return kept


def settle_ties(index: Names, names: Iterable[str], policy: Callable[[str], str | None]) -> list[str]:
    """The ``names`` that stay frozen once ``policy`` has ruled on each partly matched tie."""
    matched = dict.fromkeys(names)
    settled = []
    for name in matched:
        others = [alias for alias in index.sharers[name] if alias not in matched]
        choice = policy(name) if others else "freeze"
        if choice is None:
            raise InputError(
                f"{name} is tied to {some(others)}, which you did not freeze. They are one tensor: pass ",
                Hint("tied", "freeze"),
                " to freeze it everywhere, or ",
                Hint("tied", "train"),
                " to keep it training.",
            )
        if choice == "freeze":
            settled.append(name)
    return settled
