"""A job's train, valid and test examples, all checked before it starts."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from ....core.errors import InputError, located
from ..schema import SPLITS, DataConfig

log = logging.getLogger(__name__)

_MOST_FAULTS_SHOWN = 200
_MOST_CUT_FOR_VALID = 1000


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
        """Equal only for two examples with the very same input."""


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


@dataclass(frozen=True)
class Corpus(Generic[ExampleT]):
    splits: dict[str, list[ExampleT]]
    skipped: dict[str, int]

    def fingerprint(self, split: str) -> str:
        digest = hashlib.sha256()
        for example in self.splits[split]:
            digest.update(repr((*example.name, example.target)).encode())
        return digest.hexdigest()[:16]

    def counts(self) -> dict[str, dict[str, int]]:
        return {split: {"used": len(used), "skipped": self.skipped[split]} for split, used in self.splits.items()}


def uses_demo(data: DataConfig, splits: Collection[str]) -> bool:
    return data.train is None and any(getattr(data, split) is None for split in splits)


def sources(data: DataConfig, splits: Collection[str], demo: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
    """Split -> what to read, for a job that needs ``splits``. Without data.valid, that takes in data.train."""
    given = {split: source for split in SPLITS if (source := getattr(data, split)) is not None}
    known = {**demo(), **given} if uses_demo(data, splits) else given
    needed = {*splits, *(["train"] if "valid" in splits and "valid" not in known else [])}
    return {split: known[split] for split in SPLITS if split in needed and split in known}


def load_corpus(
    data: DataConfig,
    splits: Collection[str],
    found: Mapping[str, Any],
    read: Callable[[Any], Reading[ExampleT]],
    noun: str,
) -> Corpus[ExampleT]:
    """``found`` is the result of ``sources``, and ``noun`` what messages call the examples."""
    readings = {}
    for split, source in found.items():
        with located(f"data.{split}"):
            readings[split] = read(source)
    _judge(readings, data.skip_bad)
    examples = {split: reading.examples for split, reading in readings.items()}
    if "valid" in splits and "valid" not in examples:
        examples["train"], examples["valid"] = _cut(examples["train"], data.valid_fraction, noun)
        log.info("No data.valid: %d examples were taken out of data.train for it.", len(examples["valid"]))
    for split in SPLITS[1:]:
        scored = [example.identity for example in examples.get(split, [])]
        shared = set(scored).intersection(example.identity for example in examples.get("train", []))
        if seen := sum(identity in shared for identity in scored):
            log.warning("%d of the %s %s are also in the training set, which flatters its scores.", seen, split, noun)
    kept = [split for split in SPLITS if split in splits and split in examples]
    left_out = {split: len(reading.faults) + len(reading.dropped) for split, reading in readings.items()}
    return Corpus({split: examples[split] for split in kept}, {split: left_out.get(split, 0) for split in kept})


def listing(lines: Iterable[str], most: int = _MOST_FAULTS_SHOWN) -> str:
    unique = list(dict.fromkeys(lines))
    rest = [f"... and {len(unique) - most} more; tools/check_data.py lists all."] if len(unique) > most else []
    return "\n".join([*unique[:most], *rest])


def _judge(readings: Mapping[str, Reading[Any]], skip_bad: bool) -> None:
    for split, reading in readings.items():
        if not reading.examples:
            rows = listing([*reading.faults, *reading.dropped], 20)
            raise InputError(f"data.{split} has no usable row.\n{rows}\n{reading.advice}")
        if reading.dropped:
            log.warning("data.%s: leaving out %d rows:\n%s", split, len(reading.dropped), listing(reading.dropped, 10))
    faults = list(dict.fromkeys(fault for reading in readings.values() for fault in reading.faults))
    advice = dict.fromkeys(reading.advice for reading in readings.values() if reading.advice)
    report = "\n".join([f"that cannot be used ({len(faults)}):", listing(faults), *advice])
    if faults and not skip_bad:
        raise InputError(f"Rows {report}\nFix them, or pass data.skip_bad=true.")
    if faults:
        log.warning("Skipping the rows %s", report)


def _cut(examples: Sequence[ExampleT], fraction: float, noun: str) -> tuple[list[ExampleT], list[ExampleT]]:
    """Train and valid. The choice ignores the seed and the rows' order, so all runs share one valid set."""
    # Repeats of one input draw the same lot, and so stay on one side.
    lots = [hashlib.sha256(repr(example.name).encode()).digest()[:12] for example in examples]
    ranked = sorted(set(lots))
    if len(ranked) < 2:
        raise InputError(f"data.train has too few {noun} to take a validation set from. Add more, or give data.valid.")
    border = ranked[min(max(round(len(ranked) * fraction), 1), len(ranked) - 1, _MOST_CUT_FOR_VALID)]
    train = [example for example, lot in zip(examples, lots, strict=True) if lot >= border]
    return train, [example for example, lot in zip(examples, lots, strict=True) if lot < border]
