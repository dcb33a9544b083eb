"""Metrics, whose totals add up over examples, and their bootstrap."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000
#: With fewer speakers, recordings or examples, even a bootstrap's extremes span less than a 95% interval.
FEWEST_UNITS = 5
Totals = Mapping[str, float]
#: One example's prediction, as it is stored.
Row = Mapping[str, Any]
#: A text in pieces, each after its kind: "del" for missed, "ins" for wrongly written, or "".
Marked = list[tuple[str, str]]
#: What a bootstrap may draw, coarsest first -> the fields of a row that name it.
_UNITS = {"speakers": ("speaker", "recording"), "recordings": ("recording",)}


class Metric:
    """A subclass sets ``name``, and has ``totals`` and ``scores``."""

    #: The key of ``scores`` that ranks checkpoints.
    name: str
    higher_is_better = False
    #: What ``error`` measures. The report lists the worst examples of a metric that has one.
    error_name = ""
    #: The score at which a model is useless, for a metric that can get worse still.
    useless = math.inf

    def totals(self, rows: Sequence[Row]) -> Totals:
        """Sums that add up over batches. Each row has a "reference" and a "hypothesis"."""
        raise NotImplementedError

    def scores(self, totals: Totals) -> dict[str, float]:
        raise NotImplementedError

    def score(self, totals: Totals) -> float:
        return self.scores(totals)[self.name]

    def of(self, rows: Sequence[Row]) -> float:
        return self.score(self.totals(rows))

    def details(self, rows: Sequence[Row]) -> dict[str, float]:
        """Further scores, for evaluate.py."""
        return {}

    def error(self, row: Row) -> float:
        """How wrong one prediction is; 0 if it is right."""
        return int(row["hypothesis"] != row["reference"])

    def mistakes(self, row: Row) -> list[tuple[str, str]]:
        """Each mistake in one prediction, after its kind. The report counts the commonest."""
        return []

    def marked(self, row: Row) -> Marked:
        """The hypothesis as the report shows it."""
        return [("", str(row["hypothesis"]))]

    def annotations(self) -> dict[str, Any]:
        """More keys for results.json."""
        return {}

    def as_in(self, results: Mapping[str, Any]) -> "Metric | None":
        """Itself as it was set up for that results.json. None if another metric made it."""
        return self if results["metric"] == self.name else None


@dataclass(frozen=True)
class Bootstrap:
    #: (resamples, sides)
    scores: NDArray[np.float64]
    #: What was drawn (speakers, recordings, mixed groups or examples), and how many there are.
    unit: str
    units: int

    def interval(self, values: NDArray[np.float64]) -> tuple[float, float]:
        """The 95% interval of a figure that has one value for each resample.

        Plain percentiles are too narrow for few units, so they are moved out to where Student's t has them.
        """
        freedom = max(self.units - 1, 1)
        z = NormalDist().inv_cdf(0.975)
        t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)  # Cornish-Fisher
        tail = NormalDist().cdf(-t * math.sqrt(self.units / freedom))
        low, high = np.quantile(values, [tail, 1 - tail]).tolist()
        return low, high

    def is_clear(self, differences: NDArray[np.float64]) -> bool:
        """True if a difference is more than noise."""
        low, high = self.interval(differences)
        return self.units >= FEWEST_UNITS and not low <= 0 <= high


def bootstrap(metric: Metric, *sides: Sequence[Row]) -> Bootstrap:
    """Score each side on the same resamples. All sides have the same examples, in the same order."""
    unit, groups = _independent_groups(sides[0])
    totals = [[metric.totals([side[index] for index in group]) for group in groups] for side in sides]
    keys = list(dict.fromkeys(key for side in totals for row in side for key in row))
    tables = [np.array([[row.get(key, 0) for key in keys] for row in side], float) for side in totals]
    count = len(groups)
    rng = np.random.default_rng(0)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    scores = [[metric.score(dict(zip(keys, (draw @ t).tolist(), strict=True))) for t in tables] for draw in draws]
    return Bootstrap(np.array(scores), unit, count)


def spread(metric: Metric, rows: Sequence[Row]) -> dict[str, Any]:
    """One model's 95% interval, and what it rests on. The order of ``rows`` plays no part."""
    drawn = bootstrap(metric, sorted(rows, key=lambda row: (str(row["reference"]), str(row["hypothesis"]))))
    low, high = drawn.interval(drawn.scores[:, 0])
    return {"examples": len(rows), "low": low, "high": high, "unit": drawn.unit, "units": drawn.units}


def _independent_groups(rows: Sequence[Row]) -> tuple[str, list[list[int]]]:
    """The indices in ``rows`` of each unit. The errors on one speaker or recording go together."""
    for unit, fields in _UNITS.items():
        groups: dict[object, list[int]] = {}
        for index, row in enumerate(rows):
            name = next(((field, row[field]) for field in fields if field in row), index)
            groups.setdefault(name, []).append(index)
        if len(groups) >= FEWEST_UNITS and any(fields[0] in row for row in rows):
            # Where only some rows name one, each of the others is a group of its own.
            is_named = all(fields[0] in row for row in rows) or unit == "recordings"
            return unit if is_named else "groups", list(groups.values())
    return "examples", [[index] for index in range(len(rows))]


class Accuracy(Metric):
    """With the mean F1 of the labels that are wanted or given. Both are in percent."""

    name = "accuracy"
    higher_is_better = True
    error_name = "errors"

    def totals(self, rows: Sequence[Row]) -> Counter[str]:
        totals = Counter({"examples": len(rows)})
        for row in rows:
            wanted, given = row["reference"], row["hypothesis"]
            totals.update([f"seen/{wanted}", f"seen/{given}"])
            totals.update(["right", f"right/{given}"] if wanted == given else [])
        return totals

    def mistakes(self, row: Row) -> list[tuple[str, str]]:
        return [("Classes most often confused", f"{row['reference']} → {row['hypothesis']}")] if self.error(row) else []

    def as_in(self, results: Mapping[str, Any]) -> Metric | None:
        return super().as_in(results) if all("macro_f1" in scores for scores in results["after"].values()) else None

    def scores(self, totals: Totals) -> dict[str, float]:
        seen = {key.removeprefix("seen/"): count for key, count in totals.items() if key.startswith("seen/") and count}
        f1 = [2 * totals.get(f"right/{label}", 0) / count for label, count in seen.items()]
        return {"accuracy": 100 * totals.get("right", 0) / totals["examples"], "macro_f1": 100 * sum(f1) / len(f1)}
