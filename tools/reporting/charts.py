"""The report's charts, as inline SVG."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from .runs import Run, differing_keys

#: Curves are drawn for as many of the best runs as there are colours.
COLOURS = ["#0b6fb8", "#d9730d", "#1e8e5a", "#c23b3b", "#7b52ab", "#8c6239", "#c2479b", "#5f6b76", "#8f9416", "#139fb0"]
_MOST_POINTS = 100
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
}


def draw(runs: Sequence[Run], metric: str) -> dict[str, str]:
    """Caption -> SVG, for each chart that the runs have data for."""
    charts = {}
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        for plot in (_loss, _validation, _against_k, _against_alpha):
            figure = Figure((5.6, 3.1), layout="constrained")
            axes = figure.subplots()
            caption = plot(axes, runs, metric)
            if any(line.get_gid() != "unfreeze" for line in axes.lines):
                text = io.StringIO()
                figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
                charts[caption] = text.getvalue()[text.getvalue().index("<svg") :]
    return charts


def _loss(axes: Axes, runs: Sequence[Run], metric: str) -> str:
    for run, colour in zip(runs, COLOURS, strict=False):
        steps, losses = run.series("train/loss")
        if steps:
            bins = min(len(steps), max(len(steps) // 8, 12), _MOST_POINTS)
            x, y = ([chunk.mean() for chunk in np.array_split(np.array(values), bins)] for values in (steps, losses))
            axes.plot(x, y, color=colour, linewidth=1.1, marker="o" if bins == 1 else "")
    axes.set(
        ylabel="training loss", yscale="log" if all(np.min(line.get_ydata()) > 0 for line in axes.lines) else "linear"
    )
    axes.yaxis.set_major_formatter("{x:g}")
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_formatter("{x:g}" if high < 10 * low else NullFormatter())
    return "Training loss, as means over stretches of steps." + _mark_unfreezes(axes, runs)


def _validation(axes: Axes, runs: Sequence[Run], metric: str) -> str:
    note = ""
    for run, colour in zip(runs, COLOURS, strict=False):
        for prefix, style in [("valid", "-"), ("valid_averaged", "--")]:
            steps, scores = run.series(f"{prefix}/{metric}")
            if steps and "merge.name" not in run.settings:
                axes.plot(steps, scores, style, color=colour, marker="o", markersize=3, linewidth=1.1)
                note = " Dashed: the running average." if style == "--" else note
    axes.set(ylabel=f"valid {metric.upper()}")
    if _is_estimate(runs[0], metric):
        note = f" It is a quick estimate, and the table has the final scores.{note}"
    return f"Validation score while training.{note}" + _mark_unfreezes(axes, runs)


def _is_estimate(run: Run, metric: str) -> bool:
    """True if the run's result has another score on valid than any that its training logged."""
    logged = [*run.series(f"valid/{metric}")[1], *run.series(f"valid_averaged/{metric}")[1]]
    return run.score("valid") not in (None, *logged)


def _mark_unfreezes(axes: Axes, runs: Sequence[Run]) -> str:
    marks = [(step, colour) for run, colour in zip(runs, COLOURS, strict=False) for step in run.unfreeze_steps()]
    for step, colour in marks:
        axes.axvline(step, color=colour, linestyle=":", linewidth=1, gid="unfreeze")
    axes.set(xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return f" Dotted: an unfreeze (step {', '.join(map(str, sorted({step for step, _ in marks})))})." if marks else ""


def _against_k(axes: Axes, runs: Sequence[Run], metric: str) -> str:
    _merges(axes, [run for run in runs if run.settings.get("merge.name") != "wise"], "merge.k", metric)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return "Score against k, the number of checkpoints averaged."


def _against_alpha(axes: Axes, runs: Sequence[Run], metric: str) -> str:
    _merges(axes, [run for run in runs if run.settings.get("merge.name") == "wise"], "merge.alpha", metric)
    return "Score against alpha, the share of the fine-tuned weights."


def _merges(axes: Axes, runs: Sequence[Run], key: str, metric: str) -> None:
    runs = [run for run in runs if run.settings.get(key) is not None and run.results]
    others = [name for name in differing_keys(runs) if name not in (key, "merge.name")]
    curves: dict[str, list[tuple[float, float | None]]] = {}
    for run in runs:
        label = " ".join([run.settings["merge.name"], *(str(run.settings.get(name))[-24:] for name in others)])
        curves.setdefault(label, []).append((run.settings[key], run.score("valid")))
    if len(runs) < 2:
        return
    for (label, points), marker in zip(curves.items(), "os^Dv" * len(curves), strict=False):
        axes.plot(*zip(*sorted(points), strict=True), marker=marker, markersize=5, linewidth=1.3, label=label)
    if len(before := {run.score("valid", "before") for run in runs}) == 1 and (score := before.pop()) is not None:
        axes.axhline(score, color="#5f6b76", linestyle="--", linewidth=1, label="the run's own result")
    axes.set(xlabel=key, ylabel=f"valid {metric.upper()}")
    axes.legend()
