"""The report's charts, as inline SVG."""

import io
import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from ...recipes.common.run.runs import Run, differing_keys

log = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class _Curves:
    """A training run's metrics.jsonl."""

    run: Run
    colour: str
    rows: list[dict[str, Any]]

    def series(self, key: str) -> tuple[list[int], list[float]]:
        rows = [row for row in self.rows if row.get(key) is not None]
        return [row["step"] for row in rows], [row[key] for row in rows]

    def unfreeze_steps(self) -> list[int]:
        return [a["step"] for a, b in pairwise(self.rows) if b.get("trainable", 0) > a.get("trainable", math.inf)]


def draw(runs: Sequence[Run]) -> tuple[dict[str, str], bool]:
    """Caption -> SVG, for each chart that the runs have data for; and whether any has a curve for each run."""
    curves = [_Curves(run, colour, _logged(run)) for run, colour in zip(runs, COLOURS, strict=False)]
    curves = [own for own in curves if own.series("train/loss")[0]]
    # A run that has not finished does not name its metric, but that is the first score that it has logged.
    logged = (key.removeprefix("valid/") for own in curves for row in own.rows for key in row if "valid/" in key)
    metric = next((run.results["metric"] for run in runs if run.results), next(logged, ""))
    plots = [
        partial(_loss, curves),
        partial(_validation, curves, metric),
        partial(_merges, runs, metric, "k", "the number of checkpoints averaged"),
        partial(_merges, runs, metric, "alpha", "the share of the fine-tuned weights"),
    ]
    charts = {}
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        for plot in plots:
            figure = Figure((5.6, 3.1), layout="constrained")
            axes = figure.subplots()
            caption = plot(axes)
            if any(line.get_gid() != "unfreeze" for line in axes.lines):
                text = io.StringIO()
                figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
                charts[caption] = text.getvalue()[text.getvalue().index("<svg") :]
    return charts, bool(curves)


def _logged(run: Run) -> list[dict[str, Any]]:
    file = run.folder.metrics
    rows = []
    for number, line in enumerate(file.read_bytes().splitlines() if file.is_file() else [], 1):
        try:
            row = json.loads(line)
            rows.append(row | {"step": row["step"]})
        except (ValueError, KeyError, TypeError):
            log.warning("%s:%d is damaged, so the curves lack that step.", file, number)
    return rows


def _loss(curves: Sequence[_Curves], axes: Axes) -> str:
    for own in curves:
        steps, losses = own.series("train/loss")
        bins = min(len(steps), max(len(steps) // 8, 12), _MOST_POINTS)
        x, y = ([chunk.mean() for chunk in np.array_split(np.array(values), bins)] for values in (steps, losses))
        axes.plot(x, y, color=own.colour, linewidth=1.1, marker="o" if bins == 1 else "")
    axes.set(
        ylabel="training loss", yscale="log" if all(np.min(line.get_ydata()) > 0 for line in axes.lines) else "linear"
    )
    axes.yaxis.set_major_formatter("{x:g}")
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_formatter("{x:g}" if high < 10 * low else NullFormatter())
    return "Training loss, as means over stretches of steps." + _mark_unfreezes(axes, curves)


def _validation(curves: Sequence[_Curves], metric: str, axes: Axes) -> str:
    estimate = dashed = ""
    for own in curves:
        live, averaged = (own.series(f"{prefix}/{metric}") for prefix in ("valid", "valid_averaged"))
        for (steps, scores), style in [(live, "-"), (averaged, "--")]:
            if steps:
                axes.plot(steps, scores, style, color=own.colour, marker="o", markersize=3, linewidth=1.1)
                dashed = " Dashed: the running average." if style == "--" else dashed
        if own.run.score("valid") not in (None, *live[1], *averaged[1]):
            estimate = " It is a quick estimate, and the table has the final scores."
    axes.set(ylabel=f"valid {metric.upper()}")
    return f"Validation score while training.{estimate}{dashed}" + _mark_unfreezes(axes, curves)


def _mark_unfreezes(axes: Axes, curves: Sequence[_Curves]) -> str:
    marks = [(step, own.colour) for own in curves for step in own.unfreeze_steps()]
    for step, colour in marks:
        axes.axvline(step, color=colour, linestyle=":", linewidth=1, gid="unfreeze")
    axes.set(xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return f" Dotted: an unfreeze (step {', '.join(map(str, sorted({step for step, _ in marks})))})." if marks else ""


def _merges(runs: Sequence[Run], metric: str, name: str, meaning: str, axes: Axes) -> str:
    key = f"merge.{name}"
    scored = [(run, score) for run in runs if (score := run.score("valid")) is not None]
    merges = [(run, score) for run, score in scored if run.settings.get(key) is not None]
    if len(merges) < 2:
        return ""
    others = [other for other in differing_keys([run for run, _ in merges]) if not other.startswith("merge.")]
    curves: dict[str, list[tuple[float, float]]] = {}
    for run, score in merges:
        label = " ".join([run.settings["merge.name"], *(str(run.settings.get(other))[-24:] for other in others)])
        curves.setdefault(label, []).append((run.settings[key], score))
    for (label, points), marker in zip(curves.items(), "os^Dv" * len(curves), strict=False):
        axes.plot(*zip(*sorted(points), strict=True), marker=marker, markersize=5, linewidth=1.3, label=label)
    if len(plain := {run.plain.score("valid") for run, _ in merges}) == 1 and (line := plain.pop()) is not None:
        axes.axhline(line, color="#5f6b76", linestyle="--", linewidth=1, label="the plain run")
    axes.set(xlabel=key, ylabel=f"valid {metric.upper()}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=name == "k"))
    axes.legend()
    return f"Score against {name}, {meaning}."
