"""Two runs' stored predictions, compared."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...core.errors import InputError, some
from ...recipes.common.cli.console import table
from ...recipes.common.cli.summary import sample_size
from ...recipes.common.data.corpus import Corpus
from ...recipes.common.run.comparing import Comparison, compare, paired, without_loops
from ...recipes.common.scoring import FEWEST_UNITS, Metric, Row
from ...recipes.common.text.loops import is_looping
from ..catalogue import RECIPES
from .runs import Run, read_run


@dataclass(frozen=True)
class Side:
    label: str
    run: Run
    results: Mapping[str, Any]
    split: str
    rows: Sequence[Row]


@dataclass(frozen=True)
class Finding:
    a: Side
    b: Side
    whole: Comparison
    #: The looping hypotheses of a and of b.
    loops: tuple[int, int]
    #: On the examples where neither loops. None if that is all of them, or none.
    without_loops: Comparison | None

    def to_json(self) -> dict[str, Any]:
        rest = self.without_loops and asdict(self.without_loops)
        loops = {"loops": dict(zip("ab", self.loops, strict=True)), "without_loops": rest}
        return {"metric": self.a.results["metric"], **asdict(self.whole), **loops}

    def in_words(self) -> str:
        rows = [["", f"{self.a.split} {self.a.results['metric'].upper()}"]]
        rows += [[self.a.label, f"{self.whole.a:.2f}"], [self.b.label, f"{self.whole.b:.2f}"]]
        columns = [["looping hypotheses", *map(str, self.loops)]] if any(self.loops) else []
        if rest := self.without_loops:
            columns.append(["without those examples", f"{rest.a:.2f}", f"{rest.b:.2f}"])
        rows = [[*row, *(column[index] for column in columns)] for index, row in enumerate(rows)]
        caveat = "Only the choice of examples is measured here. Another seed would move a run's score too."
        return "\n".join([table(rows, right=range(1, len(rows[0]))), *self.sentences(), caveat])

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
        return f"{getattr(self, found.better).label} is better" if found.better else "the difference is within noise"


def _difference(found: Comparison) -> str:
    interval = f"95% interval {found.low:+.2f} to {found.high:+.2f}"
    return f"{found.difference:+.2f} ({interval}, on {sample_size(asdict(found))})"


def open_sides(first: Path, second: Path | None, split: str | None) -> tuple[Side, Side]:
    a = side_of(read_run(str(first), first), split)
    if second is None:
        return side_of(a.run, a.split, "before"), a
    return a, side_of(read_run(str(second), second), a.split)


def compare_sides(a: Side, b: Side) -> Finding:
    metric = a.results["metric"]
    if (metric, a.results.get("signature")) != (b.results["metric"], b.results.get("signature")):
        raise InputError(
            f"{a.label} is scored by {metric} and {b.label} by another measure, so they cannot be compared."
        )
    pairs = paired(a.rows, b.rows)
    contents = {
        side.results.get("scored_on", {}).get(a.split.partition("/")[0], "").partition("+")[2] for side in (a, b)
    }
    if not len(pairs) == len(a.rows) == len(b.rows) or (len(contents - {""}) > 1 and "/" not in a.split):
        fault = f"{len(pairs)} of their {len(a.rows)} and {len(b.rows)} are shared"
        raise InputError(
            f"{a.label} and {b.label} were scored on different examples: "
            f"{'the audio differs' if len(pairs) == len(a.rows) == len(b.rows) else fault}. "
            "Score both on one set, with evaluate.py run=RUN data.test=PATH, and compare those two folders."
        )
    measure = metric_of(b)
    higher_is_better = a.results["higher_is_better"]
    others = without_loops(pairs)
    rest = compare(measure, others, higher_is_better) if 0 < len(others) < len(pairs) else None
    loops = sum(map(is_looping, a.rows)), sum(map(is_looping, b.rows))
    return Finding(a, b, compare(measure, pairs, higher_is_better), loops, rest)


def side_of(run: Run, split: str | None, when: str = "after") -> Side:
    folder = run.folder.path
    if run.results is None:
        raise InputError(
            f"{folder} {'is no finished run: it has no results.json' if folder.exists() else 'does not exist'}."
        )
    scored = run.results["after"]
    split = split or ("test" if "test" in scored else "valid")
    if split not in scored:
        raise InputError(f"{folder} was not scored on {split}, only on {some(scored, 12)}. Choose one with --split.")
    rows = run.predictions(split, when) if split in (run.results[when] or {}) else []
    is_average = "merge" in run.results
    if not rows and when == "before" and is_average:
        raise InputError(f"{folder} is an average. Name the run that it was made from as well.")
    if not rows and when == "before":
        raise InputError(
            f"{folder} has no predictions of a starting model on {split}. If it began from trained weights, make them: "
            f"evaluate.py run={shlex.quote(str(folder))} baseline=true hydra.run.dir=FOLDER, and then compare FOLDER."
        )
    if not rows:
        raise InputError(f"{folder} has no predictions on {split}, so there is nothing to resample.")
    earlier = "the run's own result" if is_average else "the starting model"
    return Side(run.name if when == "after" else earlier, run, run.results, split, rows)


def metric_of(side: Side) -> Metric:
    """That of whichever task made the results. No model is built for it."""
    for recipe in reversed(RECIPES.values()):
        if metric := recipe.metric(recipe.schema(), Corpus()).as_in(side.results):
            return metric
    raise InputError(
        f"{side.run.folder.path} is scored by {side.results['metric']}, which no task here has. "
        "Give this command to the script of its task."
    )
