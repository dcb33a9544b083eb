"""Taking a validation set out of the training data. No choice depends on the seed or on the rows' order."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

_MOST = 1000
#: Names are few if one of them has over this many times the wanted share of the examples.
_LARGEST_SHARE = 3
_FEWEST_NAMES = 3


@dataclass(frozen=True)
class HeldOut:
    #: For each example, whether it goes to ``valid``.
    mask: list[bool]
    #: How they were chosen, for the plan.
    manner: str


#: Takes examples and the fraction of them to hold out.
Chooser = Callable[[Sequence[Any], float], HeldOut]


def by_example(examples: Sequence[Any], fraction: float) -> list[bool]:
    return _lowest([_hash(example.name) for example in examples], fraction)


def by_identity(examples: Sequence[Any], fraction: float) -> HeldOut:
    return HeldOut(_lowest(_shared_hashes(examples), fraction), "duplicates stay on one side")


def by_class(examples: Sequence[Any], fraction: float, class_of: Callable[[Any], Hashable]) -> HeldOut:
    """The same share of each class. A class keeps at least one input for training."""
    hashes = _shared_hashes(examples)
    classes: dict[Hashable, set[bytes]] = {}
    for example, own in zip(examples, hashes, strict=True):
        classes.setdefault(class_of(example), set()).add(own)
    fraction = min(fraction, _MOST / len(examples))
    held: set[bytes] = set()
    for members in classes.values():
        held.update(sorted(members)[: max(round(len(members) * fraction), 1)])
    held -= {max(members) for members in classes.values()}
    return HeldOut([own in held for own in hashes], "the same share of each class")


def by_group(examples: Sequence[Any], fraction: float, group_of: Callable[[Any], Hashable]) -> list[bool]:
    """Whole groups, as many as come near the fraction. Of a single group, nothing."""
    groups: dict[Hashable, list[bytes]] = {}
    for example in examples:
        groups.setdefault(group_of(example), []).append(_hash(example.name))
    if all(len(set(hashes)) == 1 for hashes in groups.values()):
        return by_example(examples, fraction)
    ranked = sorted(groups, key=lambda group: min(groups[group]))
    sizes = {group: len(groups[group]) for group in ranked}
    held = _fill(ranked[:-1], sizes, min(len(examples) * fraction, _MOST), len(ranked))
    if not held and ranked[1:]:
        held = {min(ranked, key=sizes.__getitem__)}
    return [group_of(example) in held for example in examples]


def by_name(names: Sequence[str], fraction: float) -> list[bool]:
    """All examples of some names, such as speakers. Training keeps half of the names, and every example without one.

    Nothing is held out where whole names cannot come near the fraction.
    """
    sizes = Counter(filter(None, names))
    wanted = min(len(names) * fraction, _MOST)
    largest = len(names) * fraction * _LARGEST_SHARE
    ranked = sorted(sizes, key=_hash) if len(sizes) >= _FEWEST_NAMES else []
    held = _fill(ranked, sizes, wanted, len(ranked) // 2)
    if 2 * sum(sizes[name] for name in held) < wanted:
        fitting = [name for name in ranked if wanted <= 2 * sizes[name] <= 2 * largest]
        held = set(sorted(fitting, key=sizes.__getitem__)[:1])
    return [name in held for name in names]


def _hash(name: object) -> bytes:
    return hashlib.sha256(repr(name).encode()).digest()[:12]


def _shared_hashes(examples: Sequence[Any]) -> list[bytes]:
    """For each example, the smallest hash among those with its identity."""
    identities = [example.identity for example in examples]
    smallest: dict[object, bytes] = {}
    for example, identity in zip(examples, identities, strict=True):
        own = _hash(example.name)
        smallest[identity] = min(own, smallest.get(identity, own))
    return [smallest[identity] for identity in identities]


def _lowest(hashes: Sequence[bytes], fraction: float) -> list[bool]:
    ranked = sorted(set(hashes))
    border = ranked[min(max(round(len(ranked) * fraction), 1), len(ranked) - 1, _MOST)]
    return [own < border for own in hashes]


def _fill(ranked: Sequence[Any], sizes: dict[Any, int], room: float, most: int) -> set[Any]:
    """Up to ``most`` groups, in order: each that brings the number of examples nearer to ``room``."""
    held: set[Any] = set()
    for group in ranked:
        if sizes[group] <= 2 * room and len(held) < most:
            held.add(group)
            room -= sizes[group]
    return held
