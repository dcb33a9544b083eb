"""The report's page. Its template escapes every text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...core.errors import InputError
from ...recipes.common.text.loops import is_looping
from .charts import COLOURS, draw
from .comparison import compare_sides, metric_of, side_of
from .examples import SHOWN, errors_of
from .runs import Run, differing_keys


def render(title: str, runs: Sequence[Run]) -> str:
    best = runs[0]
    metric = best.results["metric"] if best.results else "wer"
    has_curves = any(run.series("train/loss")[0] for run in runs)
    folder = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=folder, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    environment.filters |= {"figure": _figure, "setting": _setting}
    return environment.get_template("report.html.j2").render(
        title=title,
        runs=runs,
        verdict=_verdict(runs, metric),
        weights=_weights(best),
        keys=list(differing_keys(runs)),
        columns=_columns(runs, metric),
        colours=COLOURS if has_curves else (),
        comparisons=_noise(runs),
        charts=draw(runs, metric),
        sections=errors_of(best, metric),
        shown=SHOWN,
    )


def _figure(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.1f}"


def _setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    return "-" if value is None else str(value)


def _verdict(runs: Sequence[Run], metric: str) -> str:
    best = runs[0]
    if best.results is None:
        return "No run has a result yet."
    if best.score("valid") is None:
        return f"Scored on test only, which selects nothing. {metric.upper()} is in the table."
    before = best.score("valid", "before")
    lead = f"Best of {len(runs)} on valid: run {best.name}, with" if runs[1:] else "Valid"
    return f"{lead} {metric.upper()} {_figure(best.score('valid'))}{'' if before is None else f' (from {before:.1f})'}."


def _weights(run: Run) -> str:
    if run.results is None or run.score("valid") is None:
        return ""
    name = str(run.results["checkpoint"])
    return str(run.folder.path / name) if (run.folder.path / name).exists() else name


def _noise(runs: Sequence[Run]) -> list[str]:
    """Whether the best run differs by more than noise from its start, and from the next best."""
    best = runs[0]
    paragraphs = []
    for rival, when in [(best, "before"), *((run, "after") for run in runs[1:2])]:
        with suppress(InputError):  # there is no such model, or it was scored on other examples
            b = side_of(best, None)
            a = side_of(rival, b.split, when)
            a, b = (replace(s, label=f"run {s.label}") if s.label == s.run.name else s for s in (a, b))
            found = compare_sides(a, b)
            text = f"On {a.split}, {a.label} has {found.whole.a:.1f} and {b.label} {found.whole.b:.1f}."
            if any(found.loops):
                text += f" Looping hypotheses: {found.loops[0]} and {found.loops[1]}."
            if rest := found.without_loops:
                text += f" Without their examples: {rest.a:.1f} and {rest.b:.1f}."
            paragraphs.append(" ".join([text, *found.sentences()]))
    return paragraphs


def _loops(run: Run, split: str) -> tuple[int | None, float | None]:
    """The count of the result's looping hypotheses, and its score without them."""
    if run.score(split) is None or not any(map(is_looping, rows := run.predictions(split))):
        return None, None
    others = [row for row in rows if not is_looping(row)]
    return len(rows) - len(others), metric_of(side_of(run, split)).of(others) if others else None


def _columns(runs: Sequence[Run], metric: str) -> dict[str, list[float | None]]:
    """The ranking's figures, by their heading."""
    name = metric.upper()
    splits = dict.fromkeys(split for run in runs if run.results for split in run.results["after"])
    columns: dict[str, list[float | None]] = {}
    for split in splits:
        for when, label in [("before", "before"), ("after", name)]:
            columns[f"{split} {label}"] = [run.score(split, when) for run in runs]
        counts, without = zip(*(_loops(run, split) for run in runs), strict=True)
        columns |= {f"{split} loops": list(counts), f"{split} {name} without": list(without)}
    columns["train s"] = [run.results["train_seconds"] or None if run.results else None for run in runs]
    return {label: values for label, values in columns.items() if any(value is not None for value in values)}
