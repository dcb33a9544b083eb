"""Taking a validation set out of the training data. No choice depends on the seed or on the rows' order."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

#: Takes examples and a fraction. Says of each example whether it is held out.
Chooser = Callable[[Sequence[Any], float], list[bool]]
_MOST = 1000


def lot_of(example: Any) -> bytes:
    """Repeats of one input draw the same lot, and so stay on one side."""
    return hashlib.sha256(repr(example.name).encode()).digest()[:12]


def by_example(examples: Sequence[Any], fraction: float) -> list[bool]:
    lots = [lot_of(example) for example in examples]
    ranked = sorted(set(lots))
    border = ranked[min(max(round(len(ranked) * fraction), 1), len(ranked) - 1, _MOST)]
    return [lot < border for lot in lots]


def by_class(examples: Sequence[Any], fraction: float) -> list[bool]:
    """The same share of each target. A target keeps at least one input for training."""
    classes: dict[object, set[bytes]] = {}
    for example in examples:
        classes.setdefault(example.target, set()).add(lot_of(example))
    fraction = min(fraction, _MOST / len(examples))
    held: set[bytes] = set()
    for lots in classes.values():
        held.update(sorted(lots)[: max(round(len(lots) * fraction), 1)])
    held -= {max(lots) for lots in classes.values()}
    return [lot_of(example) in held for example in examples]


def by_group(examples: Sequence[Any], fraction: float, group_of: Callable[[Any], Hashable]) -> list[bool]:
    """Whole groups, as many as come near the fraction. Of a single group, nothing."""
    groups: dict[Hashable, list[bytes]] = {}
    for example in examples:
        groups.setdefault(group_of(example), []).append(lot_of(example))
    if all(len(set(lots)) == 1 for lots in groups.values()):
        return by_example(examples, fraction)
    ranked = sorted(groups, key=lambda group: min(groups[group]))
    room = min(len(examples) * fraction, _MOST)
    held = set()
    for group in ranked[:-1]:
        if len(groups[group]) <= 2 * room:
            held.add(group)
            room -= len(groups[group])
    if not held and ranked[1:]:
        held = {min(ranked, key=lambda group: len(groups[group]))}
    return [group_of(example) in held for example in examples]
