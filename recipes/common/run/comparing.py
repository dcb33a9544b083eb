"""Two models' predictions on the same examples, and whether their scores differ by more than noise."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..scoring import FEWEST_UNITS, Metric, Row, bootstrap
from ..text.loops import is_looping

Pair = tuple[Row, Row]


@dataclass(frozen=True)
class Comparison:
    a: float
    b: float
    #: b - a, and its paired 95% interval.
    difference: float
    low: float
    high: float
    examples: int
    #: What was resampled (speakers, recordings or examples), and how many there are.
    unit: str
    units: int
    #: "a" or "b" where the interval bears that out, or else None.
    better: str | None


def paired(ones: Sequence[Row], others: Sequence[Row]) -> list[Pair]:
    """The examples that both have. Each row gets the fields that only the other has, such as its language."""
    first, second = (_by_example(rows) for rows in (ones, others))
    shared = sorted(first.keys() & second.keys())
    return [(second[key] | first[key], first[key] | second[key]) for key in shared]


def compare(metric: Metric, pairs: Sequence[Pair], higher_is_better: bool) -> Comparison:
    sides = list(zip(*pairs, strict=True))
    a, b = map(metric.of, sides)
    drawn = bootstrap(metric, *sides)
    low, high = drawn.interval(drawn.scores[:, 1] - drawn.scores[:, 0])
    is_clear = drawn.units >= FEWEST_UNITS and not low <= 0 <= high
    better = ("b" if (low > 0) == higher_is_better else "a") if is_clear else None
    return Comparison(a, b, b - a, low, high, len(pairs), drawn.unit, drawn.units, better)


def without_loops(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if not any(map(is_looping, pair))]


def loops_in(metric: Metric, rows: Sequence[Row], pairs: Sequence[Pair]) -> dict[str, Any] | None:
    """The count of looping hypotheses, and the scores without their examples. None if there is no loop.

    ``pairs`` is empty, or has each of ``rows`` after an earlier model's prediction.
    """
    sides = {"before": [a for a, _ in pairs], "after": [b for _, b in pairs]} if pairs else {"after": list(rows)}
    looping = {when: {index for index, row in enumerate(own) if is_looping(row)} for when, own in sides.items()}
    if not (left_out := set().union(*looping.values())):
        return None
    others = [index for index in range(len(rows)) if index not in left_out]
    return {
        "hypotheses": {when: len(indices) for when, indices in looping.items()},
        "other_examples": len(others),
        "without": {when: metric.of([own[index] for index in others]) for when, own in sides.items() if others},
    }


def _by_example(rows: Sequence[Row]) -> dict[tuple[str, int], dict[str, Any]]:
    """A text is known by itself, and a clip by its id. Some corpora repeat either."""
    seen: Counter[str] = Counter()
    found = {}
    for row in rows:
        name = repr((row.get("source", row.get("id")), row.get("reference")))
        found[name, seen[name]] = dict(row)
        seen[name] += 1
    return found
