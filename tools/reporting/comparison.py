"""Two sets of predictions on the same examples, and whether their scores differ by more than noise."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import InputError, some
from ...core.storage import store
from ...recipes.asr.scoring import ErrorRates
from ...recipes.common.cli.console import table
from ...recipes.common.config.saved import JOB_KEYS, Inherited
from ...recipes.common.config.values import to_config
from ...recipes.common.scoring import LabelScorer, Totals, interval_of, resampled
from ...recipes.translation.scoring import Scorer
from ..catalogue import find_recipes
from .runs import Run, read_run

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Side:
    label: str
    run: Run
    results: Mapping[str, Any]
    split: str
    rows: Sequence[Row]


@dataclass(frozen=True)
class Comparison:
    metric: str
    a: float
    b: float
    difference: float
    low: float
    high: float


def open_sides(first: Path, second: Path | None, split: str | None) -> tuple[Side, Side]:
    if second is None:
        after = _side(str(first), first, split, "after")
        return _side("the starting model", first, after.split, "before"), after
    a = _side(str(first), first, split, "after")
    return a, _side(str(second), second, a.split, "after")


def compare(a: Side, b: Side) -> Comparison:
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
    totals_of, scores = _scorer(b)
    # Both are normalised alike, though only one may know its rows' language.
    sides = [[other | dict(one) for one, other in pairs], [one | dict(other) for one, other in pairs]]
    one, other = (scores(totals_of(rows))[metric] for rows in sides)
    draws = resampled(lambda totals: scores(totals)[metric], *([totals_of([row]) for row in rows] for rows in sides))
    return Comparison(metric, one, other, other - one, *interval_of(draws[:, 1] - draws[:, 0]))


def paired(ones: Sequence[Row], others: Sequence[Row]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """The examples that both have."""
    first, second = (_by_example(rows) for rows in (ones, others))
    return [(first[key], second[key]) for key in sorted(first.keys() & second.keys())]


def in_words(found: Comparison, a: Side, b: Side) -> str:
    rows = [["", f"{a.split} {found.metric.upper()}"], [a.label, f"{found.a:.2f}"], [b.label, f"{found.b:.2f}"]]
    interval = f"95% interval {found.low:+.2f} to {found.high:+.2f}"
    span = f"The difference is {found.difference:+.2f} ({interval}, on {len(a.rows)} examples)."
    if found.low <= 0 <= found.high:
        verdict = "That is no more than noise: another choice of examples could turn it round."
    else:
        winner = b if (found.low > 0) == a.results["higher_is_better"] else a
        verdict = f"That is more than noise: {winner.label} is better."
    caveat = "Only the choice of examples is measured here. Another seed would move a run's score too."
    return "\n".join([table(rows, right=[1]), span, verdict, caveat])


def _by_example(rows: Sequence[Row]) -> dict[tuple[str, int], dict[str, Any]]:
    """A text is known by itself, and a clip by its id. Some corpora repeat either."""
    seen: Counter[str] = Counter()
    found = {}
    for row in rows:
        name = repr((row.get("source", row.get("id")), row.get("reference")))
        found[name, seen[name]] = dict(row)
        seen[name] += 1
    return found


def _side(label: str, folder: Path, split: str | None, when: str) -> Side:
    run = read_run(label, folder)
    if run.results is None:
        raise InputError(
            f"{folder} {'is no finished run: it has no results.json' if folder.exists() else 'does not exist'}."
        )
    scored = run.results["after"]
    split = split or ("test" if "test" in scored else "valid")
    if split not in scored:
        raise InputError(f"{folder} was not scored on {split}, only on {some(scored, 12)}. Choose one with --split.")
    if when == "before" and "merge" in run.results:
        raise InputError(f"{folder} is an average. Name the run that it was made from as well.")
    rows = run.predictions(split, when) if split in (run.results[when] or {}) else []
    if not rows and when == "before":
        raise InputError(
            f"{folder} has no predictions of a starting model on {split}. If it began from trained weights, make them: "
            f"evaluate.py run={shlex.quote(str(folder))} baseline=true hydra.run.dir=FOLDER, and then compare FOLDER."
        )
    if not rows:
        raise InputError(f"{folder} has no predictions on {split}, so there is nothing to resample.")
    return Side(label, run, run.results, split, rows)


def _scorer(side: Side) -> tuple[Callable[[Sequence[Row]], Totals], Callable[[Totals], Mapping[str, float]]]:
    metric = side.results["metric"]
    if metric in ("wer", "cer"):
        return ErrorRates(metric).totals_of, ErrorRates(metric).scores
    scorer: Any
    if metric == "bleu":
        scorer = Scorer.with_signature(side.results["signature"]["bleu"])
    else:
        scorer = LabelScorer() if "macro_f1" in side.results["after"][side.split] else _of_task(side.run.folder.path)
    return lambda rows: scorer.totals([r["reference"] for r in rows], [r["hypothesis"] for r in rows]), scorer.scores


def _of_task(run: Path) -> Any:
    """Any other task is built, without its data, for its scorer."""
    checkpoint = store.find_final(run) or store.find_final(Path(str(read_run("", run).settings.get("run"))))
    saved = Inherited.open(checkpoint)
    if not (saved and (recipe := find_recipes().get(saved.recipe or ""))):
        raise InputError(f"{run} is of a task that no recipe.py declares, so its metric is unknown.")
    config = to_config(recipe.schema, {key: value for key, value in saved.config.items() if key not in JOB_KEYS})
    if (scorer := getattr(recipe.build(config, saved, ()), "scorer", None)) is None:
        raise InputError(f"The task of {run} has no scorer. docs/add-a-task.md shows one.")
    return scorer
