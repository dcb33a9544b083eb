"""Scores from totals that add up over examples: their bootstrap, and the scorer of labels."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000
Totals = Mapping[str, float]


def resampled(score: Callable[[Totals], float], *sides: Sequence[Totals]) -> NDArray[np.float64]:
    """(resamples, sides): the score of each side, which has totals for each example, on the same draws of them."""
    keys = list(dict.fromkeys(key for side in sides for row in side for key in row))
    tables = [np.array([[row.get(key, 0) for key in keys] for row in side], float) for side in sides]
    count = len(sides[0])
    rng = np.random.default_rng(0)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    return np.array([[score(dict(zip(keys, (draw @ t).tolist(), strict=True))) for t in tables] for draw in draws])


def interval_of(values: NDArray[np.float64]) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return low, high


class LabelScorer:
    """Accuracy, and the mean F1 of the labels that are wanted or given. Both are in percent."""

    def totals(self, references: Sequence[Any], hypotheses: Sequence[Any]) -> Counter[str]:
        totals = Counter({"examples": len(references)})
        for wanted, given in zip(references, hypotheses, strict=True):
            totals.update(
                [f"seen/{wanted}", f"seen/{given}", *(["right", f"right/{given}"] if wanted == given else [])]
            )
        return totals

    def scores(self, totals: Totals) -> dict[str, float]:
        seen = {key.removeprefix("seen/"): count for key, count in totals.items() if key.startswith("seen/") and count}
        f1 = [2 * totals.get(f"right/{label}", 0) / count for label, count in seen.items()]
        return {"accuracy": 100 * totals.get("right", 0) / totals["examples"], "macro_f1": 100 * sum(f1) / len(f1)}
