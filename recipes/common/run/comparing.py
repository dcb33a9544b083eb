"""Two models' predictions on the same examples, and whether their scores differ by more than noise."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..scoring import Metric, Row, bootstrap
from ..text.loops import is_looping

#: One example's rows, from two models or more.
Pair = tuple[Row, ...]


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


def paired(*sides: Sequence[Row]) -> list[Pair]:
    """The examples that all have. Each row gets the fields that only another has, such as its language."""
    tables = [_by_example(rows) for rows in sides]
    pairs: list[Pair] = []
    for key in sorted(set(tables[0]).intersection(*tables)):
        fields = {name: value for table in tables for name, value in table[key].items()}
        pairs.append(tuple(fields | table[key] for table in tables))
    return pairs


def compare(metric: Metric, pairs: Sequence[Pair]) -> Comparison:
    sides = list(zip(*pairs, strict=True))
    a, b = map(metric.of, sides)
    drawn = bootstrap(metric, *sides)
    differences = drawn.scores[:, 1] - drawn.scores[:, 0]
    low, high = drawn.interval(differences)
    better = ("b" if (low > 0) == metric.higher_is_better else "a") if drawn.is_clear(differences) else None
    return Comparison(a, b, b - a, low, high, len(pairs), drawn.unit, drawn.units, better)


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
