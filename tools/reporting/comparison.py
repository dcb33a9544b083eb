"""Two models' stored predictions, compared."""

import shlex
from dataclasses import asdict, dataclass
from typing import Any

from ...core.errors import InputError, some
from ...recipes.common.cli.console import table
from ...recipes.common.cli.summary import sample_size
from ...recipes.common.run.comparing import Comparison, compare, paired
from ...recipes.common.run.runs import Run
from ...recipes.common.scoring import FEWEST_UNITS, Metric
from ...recipes.common.text.loops import is_looping
from ..catalogue import RECIPES


@dataclass(frozen=True)
class Finding:
    #: What to call a and b.
    labels: tuple[str, str]
    split: str
    metric: str
    whole: Comparison
    #: The looping hypotheses of a and of b.
    loops: tuple[int, int]
    #: On the examples where neither loops. None if that is all of them, or none.
    without_loops: Comparison | None

    def to_json(self) -> dict[str, Any]:
        rest = self.without_loops and asdict(self.without_loops)
        loops = {"loops": dict(zip("ab", self.loops, strict=True)), "without_loops": rest}
        return {"metric": self.metric, **asdict(self.whole), **loops}

    def in_words(self) -> str:
        columns = [
            ["", *self.labels],
            [f"{self.split} {self.metric.upper()}", f"{self.whole.a:.2f}", f"{self.whole.b:.2f}"],
        ]
        if any(self.loops):
            columns.append(["looping hypotheses", *map(str, self.loops)])
        if rest := self.without_loops:
            columns.append(["without those examples", f"{rest.a:.2f}", f"{rest.b:.2f}"])
        caveat = "Only the choice of examples is measured here. Another seed would move a run's score too."
        return "\n".join([table(list(zip(*columns, strict=True)), range(1, len(columns))), *self.sentences(), caveat])

    def sentences(self) -> list[str]:
        whole, rest = self.whole, self.without_loops
        lines = [f"The difference is {_difference(whole)}."]
        if rest:
            lines.append(f"Without the examples where either loops, it is {_difference(rest)}.")
        if whole.units < FEWEST_UNITS:
            return [*lines, "That is too few examples to tell a difference from noise."]
        if rest and rest.better != whole.better:
            return [*lines, f"The loops decide this. With them {self._winner(whole)}; without, {self._winner(rest)}."]
        if whole.better is None:
            return [*lines, "That is no more than noise: another choice of examples could turn it round."]
        return [*lines, f"That is more than noise: {self._winner(whole)}."]

    def _winner(self, found: Comparison) -> str:
        return f"{self.labels[found.better == 'b']} is better" if found.better else "the difference is within noise"


def _difference(found: Comparison) -> str:
    interval = f"95% interval {found.low:+.2f} to {found.high:+.2f}"
    return f"{found.difference:+.2f} ({interval}, on {sample_size(asdict(found))})"


def metric_of(run: Run) -> Metric | None:
    """A user's own task, which joins last, is asked first."""
    return run.metric(reversed(RECIPES.values()))


def usual_split(run: Run) -> str:
    return "valid" if run.score("test") is None else "test"


def compare_runs(a: Run, b: Run, split: str, metric: Metric | None, labels: tuple[str, str]) -> Finding:
    for run in sorted((a, b), key=lambda run: run.model != "after"):
        _require_predictions(run, split)
    if mismatch := a.mismatch(b, split):
        raise InputError(
            f"There is no comparison: {mismatch} "
            "Score both on one set, with evaluate.py run=RUN data.test=PATH, and compare those two folders."
        )
    if metric is None:
        raise InputError(
            f"{b.folder.path} is scored by {b.results['metric']}, which no task here has. "
            "Give this command to the script of its task."
        )
    pairs = paired(a.predictions(split), b.predictions(split))
    others = [pair for pair in pairs if not any(map(is_looping, pair))]
    rest = compare(metric, others) if 0 < len(others) < len(pairs) else None
    loops = sum(is_looping(one) for one, _ in pairs), sum(is_looping(other) for _, other in pairs)
    return Finding(labels, split, metric.name, compare(metric, pairs), loops, rest)


def _require_predictions(run: Run, split: str) -> None:
    folder = run.folder.path
    if run.predictions(split):
        return
    if not run.results:
        fault = "is no finished run: it has no results.json" if folder.exists() else "does not exist"
    elif split not in run.results["after"]:
        fault = f"was not scored on {split}, only on {some(run.results['after'], 12)}. Choose one with --split"
    elif run.model == "plain":
        fault = "is an average. Name the run that it was made from as well"
    elif run.model == "before":
        fault = (
            f"has no predictions of a starting model on {split}. If it began from trained weights, make them: "
            f"evaluate.py run={shlex.quote(str(folder))} baseline=true hydra.run.dir=FOLDER, and then compare FOLDER"
        )
    else:
        fault = f"has no predictions on {split}, so there is nothing to resample"
    raise InputError(f"{folder} {fault}.")
