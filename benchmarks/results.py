"""The benchmark's table and chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

from ..recipes.common.cli.console import table
from .jobs import JOBS

#: Job -> side -> each repeat's figures.
Figures = Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]


def ratio(sides: Mapping[str, Sequence[Mapping[str, Any]]]) -> float:
    return _median(sides["peer"], "seconds") / _median(sides["ours"], "seconds")


def summary(figures: Figures, has_scores: bool) -> str:
    rows = [["job", "side", "runs", "median", "least to most", "ratio", "peak MiB", "written MB", "WER", "command"]]
    notes = []
    for job, sides in figures.items():
        for side, runs in sides.items():
            times = [run["seconds"] for run in runs]
            is_ours = side == "ours"
            if steps := runs[0].get("timed_steps"):
                notes.append(
                    f"{job}: the peer's time is scaled from {steps} steps; the later ones reused encoder outputs."
                )
            peak = _median(runs, "peak_bytes") / 2**20
            above = f" (+{peak - _median(runs, 'import_bytes') / 2**20:.0f})" if job == "merge" else ""
            rows.append(
                [
                    job if is_ours else "",
                    "Frostline" if is_ours else JOBS[job].peer,
                    str(len(runs)),
                    _time(median(times)),
                    f"{_time(min(times))} to {_time(max(times))}" if times[1:] else "",
                    f"{ratio(sides):.2f}x" if is_ours and "peer" in sides else "",
                    f"{peak:.0f}{above}",
                    f"{_median(runs, 'written_bytes') / 1e6:.0f}",
                    f"{_wer(job, side, runs):.1f}" if has_scores and "wer" in runs[0] else "",
                    _time(_median(runs, "command_seconds")) if "command_seconds" in runs[0] else "",
                ]
            )
    return "\n".join([table(rows, right=range(2, 10)), *notes])


def draw(figures: Figures, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 0.62 * len(figures) + 0.45), layout="constrained")
    axes = figure.subplots()
    for index, (job, sides) in enumerate(figures.items()):
        ours, peer = (_median(sides[side], "seconds") for side in ("ours", "peer"))
        bars = [(-0.2, peer, "#b6bec7", f"{JOBS[job].peer}, {_time(peer)}")]
        bars += [(0.2, ours, "#0b6fb8", f"Frostline, {_time(ours)}: {ratio(sides):.1f}x")]
        for shift, seconds, colour, label in bars:
            axes.bar_label(axes.barh(index + shift, seconds / peer, 0.36, color=colour), [label], padding=4, fontsize=9)
    axes.set_yticks(range(len(figures)), [JOBS[job].title for job in figures])
    axes.set(xticks=[], xlim=(0, 1.55 * max(1, *(1 / ratio(sides) for sides in figures.values()))))
    axes.set_title("Time, as a share of the usual tool's", loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, dpi=110)


def _wer(job: str, side: str, runs: Sequence[Mapping[str, Any]]) -> float:
    """Where the repeats differ, ours is the mean over seeds, and the peer's that of its best rate."""
    if JOBS[job].window is not None:
        return _median(runs, "wer")
    scores = [float(run["wer"]) for run in runs]
    return mean(scores) if side == "ours" else min(scores)


def _median(runs: Sequence[Mapping[str, Any]], key: str) -> float:
    return float(median(run[key] for run in runs))


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
