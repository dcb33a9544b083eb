"""A job's train, valid and test examples, all checked before it starts."""

import gc
import hashlib
import logging
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Generic, Protocol, TypeVar

from ....core.errors import InputError, did_you_mean, located, some
from ..schema import SPLITS, DataConfig
from .duplicates import LeakFinder, same_identity
from .holding_out import Chooser, by_identity
from .sources import Part

log = logging.getLogger(__name__)

_MOST_FAULTS_SHOWN = 200
_MANY_EXAMPLES = 50_000


class Example(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def target(self) -> Any:
        """What the model should give for it: text, a label, a number."""

    @property
    def name(self) -> tuple[object, ...]:
        """Stands for its input, wherever that is stored."""

    @property
    def identity(self) -> object:
        """Equal for two examples with the same input, which must not be both trained on and scored."""


ExampleT = TypeVar("ExampleT", bound=Example)


@dataclass
class Reading(Generic[ExampleT]):
    """What one file or folder holds."""

    format: str = ""
    examples: list[ExampleT] = field(default_factory=list)
    #: One line for each row that cannot be used.
    faults: list[str] = field(default_factory=list)
    #: One line for each row that is left out as a matter of course.
    dropped: list[str] = field(default_factory=list)
    #: How to mend the faults, where many have one cause.
    advice: str = ""

    def extend(self, other: "Reading[ExampleT]") -> None:
        self.format = other.format
        self.examples += other.examples
        self.faults += other.faults
        self.dropped += other.dropped
        self.advice = self.advice or other.advice


def set_of(example: object) -> str:
    """The name of the source that it came from, if that has one."""
    return str(getattr(example, "set_name", ""))


@dataclass(frozen=True)
class Corpus(Generic[ExampleT]):
    """The examples of each split: "train", "valid" and "test"."""

    splits: dict[str, list[ExampleT]] = field(default_factory=dict)
    #: How many rows of each split gave no example.
    skipped: dict[str, int] = field(default_factory=dict)
    #: A named source -> its share of each epoch.
    shares: Mapping[str, float] = field(default_factory=dict)
    #: How many of the skipped training examples left because ``valid`` or ``test`` has them too.
    leaked: int = 0
    #: For each source that gave up examples for ``valid``, how they were chosen.
    held_out: Sequence[str] = ()

    def fingerprint(self, split: str) -> str:
        digest = hashlib.sha256()
        for example in self.splits[split]:
            digest.update(repr((*example.name, example.target)).encode())
            digest.update(f"{set_of(example)}{getattr(example, 'language', '')}".encode())
        if self.shares and split == "train":
            digest.update(repr(sorted(self.shares.items())).encode())
        return digest.hexdigest()[:16]

    def content(self, split: str) -> str:
        """A digest of what the examples only point to, such as audio."""
        return ""

    def fields(self, example: ExampleT) -> dict[str, Any]:
        """What the example's row of predictions says of it, besides its id and its target."""
        return {"set": name} if (name := set_of(example)) else {}

    def describe(self) -> list[str]:
        """Lines for the plan."""
        sizes = ", ".join(f"{split} {len(examples)}" for split, examples in self.splits.items())
        return [f"Data:  {sizes} examples", *self.describe_mixture()] if sizes else []

    def counts(self) -> dict[str, dict[str, int]]:
        counts = {
            split: {"used": len(used), "skipped": self.skipped.get(split, 0)} for split, used in self.splits.items()
        }
        if self.leaked:
            counts["train"]["in_valid_or_test"] = self.leaked
        return counts

    def describe_mixture(self) -> list[str]:
        """The plan's lines on what ``valid`` and each epoch are made of."""
        sets = self._training_sets()
        sizes = [f"{name} {count} of its {len(sets[name])}" for name, count in self._quotas(sets).items() if name]
        lines = [*self.held_out, *([f"each epoch: {', '.join(sizes)}"] if sizes else [])]
        return [f"       {line}" for line in lines]

    def epoch_size(self) -> int:
        return sum(self._quotas(self._training_sets()).values()) if self.shares else len(self.splits.get("train", ()))

    def epoch(self, split: str, seed: str | None, length: Callable[[ExampleT], float]) -> list[ExampleT]:
        """The split's examples, or with a seed those that an epoch of training takes."""
        examples = self.splits[split]
        if seed is None or not self.shares:
            return list(examples)
        return [examples[index] for index in self.drawn([length(example) for example in examples], seed)]

    def drawn(self, lengths: Sequence[float], seed: str | None) -> list[int]:
        """The indices in ``train`` of an epoch's examples.

        A source is repeated whole as often as its share allows. The rest is one example from each of as many bands
        of length; with no seed, the longest.
        """
        if not self.shares:
            return list(range(len(lengths)))
        rng = random.Random(seed)
        sets = self._training_sets()
        indices = []
        for name, count in self._quotas(sets).items():
            own = sorted(sets[name], key=lengths.__getitem__)
            repeats, rest = divmod(count, len(own))
            bands = (own[band * len(own) // rest : (band + 1) * len(own) // rest] for band in range(rest))
            indices += own * repeats + [band[-1] if seed is None else rng.choice(band) for band in bands]
        return indices

    def _training_sets(self) -> dict[str, list[int]]:
        sets: dict[str, list[int]] = {}
        for index, example in enumerate(self.splits.get("train", ())):
            sets.setdefault(set_of(example), []).append(index)
        return sets

    def _quotas(self, sets: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """The sources without a share are taken whole, which sets the epoch's size."""
        free = sum(len(indices) for name, indices in sets.items() if name not in self.shares)
        size = free / (1 - sum(self.shares.values())) if free else sum(map(len, sets.values()))
        return {
            name: max(round(self.shares[name] * size), 1) if name in self.shares else len(sets[name]) for name in sets
        }


def load_corpus(
    data: DataConfig,
    splits: Collection[str],
    parts: Sequence[Part],
    read: Callable[[Any], Reading[ExampleT]],
    noun: str,
    hold_out: Chooser = by_identity,
    find_leaks: LeakFinder = same_identity,
) -> Corpus[ExampleT]:
    """``parts`` is the result of ``find_parts``, and ``noun`` what messages call the examples."""
    shares = _checked_shares(data.shares, parts) if "train" in splits else {}
    readings = []
    for part in parts:
        reading = _read_part(part, read)
        if part.is_found and part.split == "test" and not reading.examples:  # many datasets withhold its labels
            log.warning("The test split beside data.train has no usable row, and is left out.")
        else:
            readings.append((part, reading))
    _judge([(part.key, reading) for part, reading in readings], data.skip_bad)
    examples: dict[str, list[ExampleT]] = {split: [] for split in SPLITS}
    skipped = dict.fromkeys(SPLITS, 0)
    held_out = []
    for part, reading in readings:
        skipped[part.split] += len(reading.faults) + len(reading.dropped)
        if not part.is_cut:
            examples[part.split] += reading.examples
            continue
        held = hold_out(reading.examples, data.valid_fraction)
        if not any(held.mask):
            fault = f"{part.key} has too few {noun} to take a validation set from."
            raise InputError(f"{fault} Add more, or give data.valid.")
        held_out.append(f"valid takes {sum(held.mask)} {noun} out of {part.key}: {held.manner}")
        for example, is_held in zip(reading.examples, held.mask, strict=True):
            examples["valid" if is_held else part.split].append(example)
    before = len(examples["train"])
    if "train" in splits:
        examples["train"] = _without_leaks(examples, find_leaks, noun)
    leaked = before - len(examples["train"])
    skipped["train"] += leaked
    kept = {split: examples[split] for split in SPLITS if split in splits and examples[split]}
    return Corpus(kept, {split: skipped[split] for split in kept}, shares, leaked, held_out)


def _without_leaks(examples: Mapping[str, list[ExampleT]], find_leaks: LeakFinder, noun: str) -> list[ExampleT]:
    """The training examples that neither ``valid`` nor ``test`` has."""
    train = examples["train"]
    for split in filter(examples.__getitem__, SPLITS[1:]):
        leaks = find_leaks(train, examples[split])
        leaving = list(compress(train, leaks))
        train = [example for example, is_leak in zip(train, leaks, strict=True) if not is_leak]
        if emptied := set(map(set_of, leaving)) - set(map(set_of, train)):
            key = f"data.train.{min(emptied)}".rstrip(".")
            raise InputError(
                f"All {noun} of {key} are also in {split}, or repeat them, and what is scored never trains. "
                f"Give data.train other {noun}, or leave data.{split} out."
            )
        if leaving:
            ids = some((example.id for example in leaving), 3)
            log.warning("%d training %s are also in %s, and so do not train: %s", len(leaving), noun, split, ids)
    return train


def _read_part(part: Part, read: Callable[[Any], Reading[ExampleT]]) -> Reading[ExampleT]:
    whole = Reading[ExampleT]()
    with located(part.key), without_garbage_collection():
        for piece in part.pieces:
            whole.extend(read(piece))
        if len(whole.examples) > _MANY_EXAMPLES:
            gc.freeze()  # keeps the collector off them for good; reference counts still free them
    if part.name:
        whole.examples = [replace(example, set_name=part.name) for example in whole.examples]  # type: ignore[type-var]
    return whole


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For making many objects without cycles. The collector would walk them, and all of torch, again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _checked_shares(given: object, parts: Sequence[Part]) -> dict[str, float]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(type(s) in (int, float) and 0 < s <= 1 for s in given.values()):
        raise InputError(f"data.shares is written {{general:0.2}}, with shares above 0 and up to 1; not {given!r}.")
    shares = {str(name): float(share) for name, share in given.items()}
    names = {part.name for part in parts if part.split == "train"}
    for name in shares.keys() - names:
        way_out = did_you_mean(name, names) or " Name its sources, as in 'data.train={calls:PATH,general:PATH}'."
        raise InputError(f"data.shares: data.train has no source {name!r}.{way_out}")
    rest = round(1 - sum(shares.values()), 6)
    if rest <= 0 if names - shares.keys() else rest:
        raise InputError(f"data.shares add up to {1 - rest:g}. They need 1 if each source has one, and less otherwise.")
    return shares


def listing(lines: Iterable[str], most: int = _MOST_FAULTS_SHOWN) -> str:
    unique = list(dict.fromkeys(lines))
    rest = [f"... and {len(unique) - most} more; tools/check_data.py lists all."] if len(unique) > most else []
    return "\n".join([*unique[:most], *rest])


def _judge(readings: Sequence[tuple[str, Reading[Any]]], skip_bad: bool) -> None:
    for key, reading in readings:
        if not reading.examples:
            rows = listing([*reading.faults, *reading.dropped], 20)
            raise InputError(f"{key} has no usable row.\n{rows}\n{reading.advice}")
        if reading.dropped:
            log.warning("%s: leaving out %d rows:\n%s", key, len(reading.dropped), listing(reading.dropped, 10))
    faults = list(dict.fromkeys(fault for _, reading in readings for fault in reading.faults))
    advice = dict.fromkeys(reading.advice for _, reading in readings if reading.advice)
    report = "\n".join([f"that cannot be used ({len(faults)}):", listing(faults), *advice])
    if faults and not skip_bad:
        raise InputError(f"Rows {report}\nFix them, or pass data.skip_bad=true.")
    if faults:
        log.warning("Skipping the rows %s", report)
