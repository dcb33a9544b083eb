"""Runs ranked on ``valid``. A sweep's table, its report, W&B and whatever takes a sweep as a model share this."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from ....core.errors import InputError, some
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ..cli.commands import shortest_path
from ..cli.console import figure
from ..scoring import Metric, bootstrap
from .comparing import loops_in, paired
from .runs import Run, is_sweep, read_jobs

log = logging.getLogger(__name__)

Cell = str | float | None


class Ranking:
    """Averages compete with the plain runs that they were made from. Without a ``metric`` no interval is taken."""

    def __init__(self, runs: Sequence[Run], metric: Metric | None = None) -> None:
        self.metric = metric
        runs = [*runs, *_plain_runs(runs)]
        scored = [run for run in runs if run.score("valid") is not None]
        mismatch = next(filter(None, (scored[0].mismatch(run, "valid") for run in scored[1:])), "")
        #: Why there is no winner.
        self.fault = mismatch or ("" if scored else "no run has finished with a score on valid.")
        #: The best mean first. Each holds the runs that differ only in their seed, the best first.
        self.groups = [] if self.fault else _by_seed(sorted(scored, key=lambda run: _order([run])))
        self.groups.sort(key=_order)
        self.ranked = [run for group in self.groups for run in group]
        self.winner = self.ranked[0] if self.ranked else None
        self.runs = [*self.ranked, *(run for run in runs if run not in self.ranked)]
        #: The runs that valid cannot tell from the winner. None where that is unknown.
        self.tied = self._tied()

    def _tied(self) -> list[Run] | None:
        """By a paired bootstrap of each group's mean against the winner's, over both examples and seeds."""
        if self.metric is None or not self.ranked[1:]:
            return None
        if not all(sides := [run.predictions("valid") for run in self.ranked]):
            return None
        drawn = bootstrap(self.metric, *zip(*paired(*sides), strict=True))
        rng = np.random.default_rng(0)
        means = []
        for group in self.groups:
            scores = drawn.scores[:, [self.ranked.index(run) for run in group]]
            means.append(np.take_along_axis(scores, rng.integers(len(group), size=scores.shape), 1).mean(1))
        close = [group for group, mean in zip(self.groups, means, strict=True) if not drawn.is_clear(mean - means[0])]
        return [run for group in close for run in group if run is not self.winner]

    def columns(self, splits: Iterable[str]) -> dict[str, list[Cell]]:
        """By heading, a cell for each of ``runs``. Columns that would be empty are left out."""
        name = "/".join(sorted({run.results["metric"].upper() for run in self.runs if run.results}))
        seeds = [next((group for group in self.groups if run in group and group[1:]), []) for run in self.runs]
        columns: dict[str, list[Cell]] = {"seeds": [len(group) or None for group in seeds]}
        for split in splits:
            loops = [loops_in(self.metric, run.predictions(split), []) if self.metric else None for run in self.runs]
            columns[f"{split} before"] = [run.before.score(split) for run in self.runs]
            columns[f"{split} {name}"] = [run.score(split) for run in self.runs]
            columns[f"{split} mean"] = [_mean(group, split) for group in seeds]
            columns[f"{split} loops"] = [own["hypotheses"]["after"] if own else None for own in loops]
            columns[f"{split} {name} without"] = [own["without"].get("after") if own else None for own in loops]
        columns["train s"] = [run.results.get("train_seconds") or None for run in self.runs]
        marks: dict[object, str] = {}
        if self.ranked[1:]:
            marks = {self.winner: "winner"}
            marks.update(dict.fromkeys(self.tied or [], "tied"))
        columns["on valid"] = [marks.get(run) for run in self.runs]
        return {label: cells for label, cells in columns.items() if any(cell is not None for cell in cells)}

    def verdict(self) -> list[str]:
        """The decision, in sentences."""
        if not (winner := self.winner) or not self.ranked[1:]:
            return [f"There is no winner: {self.fault}"] if self.fault and self.runs[1:] else []
        name = winner.results["metric"].upper()
        sentences = [f"The winner on valid is {winner.label}, with {name} {figure(winner.score('valid'))}."]
        if self.groups[0][1:] and self.groups[1:]:
            sentences.append(f"It is the best seed of the setting with the best mean, {figure(_mean(self.groups[0]))}.")
        if self.tied is not None:
            tied = some(run.label for run in self.tied)
            sentences.append(f"Valid cannot tell it from {tied}." if tied else "It beats the rest by more than noise.")
        merges = [group for group in self.groups if group[0].model == "after" and "plain" in group[0].results]
        gains = (_order(group)[0] < _order([run.plain for run in group])[0] for group in merges if group[0].is_average)
        if merges and not any(gains):
            rule = ", but an average wins where the scores are equal" if winner.is_average else ""
            is_running = all(group[0].results["plain_run"]["checkpoint"] == "averaged" for group in merges)
            rival = "the plain run, whose result is its running average" if is_running else "the plain run"
            sentences.append(f"No average beat {rival}{rule}.")
        if "merge" in winner.config and not winner.is_average:
            sentences.append("The winner is a single checkpoint, and no average.")
        return sentences


def winner_of(path: Path) -> Path:
    """The folder of the run that a sweep stands for. Any other path stands for itself."""
    if not is_sweep(path):
        return path
    jobs = read_jobs(path)
    ranking = Ranking(jobs)
    if (winner := ranking.winner) is None:
        raise InputError(f"The sweep {path} has no winner: {ranking.fault} Name the folder of one run.")
    folder = winner.folder.path
    if winner.model == "plain":
        source = winner.results["plain_run"]
        folder = Path(source["folder"])
        final = folder / source["checkpoint"]
        if store.find_final(folder) != final or Checkpoint.open(final).step != source["steps"]:
            raise InputError(
                f"No average in {path} beat the plain run, but {folder} has since been moved or trained on. "
                "Name that run, or repeat the sweep."
            )
    unfinished = sum(not job.results for job in jobs)
    rest = f" Its {unfinished} jobs without a result take no part." if unfinished else ""
    log.info("The sweep %s stands for %s, its winner on valid.%s", shortest_path(path), shortest_path(folder), rest)
    return folder


def weights_of(run: Run) -> str:
    """The folder of its weights, or the name of a published model."""
    source = run.results["plain_run"] if run.model == "plain" else run.results
    weights = Path(source.get("folder", run.folder.path), source["checkpoint"])
    return shortest_path(weights) if weights.exists() else str(source["checkpoint"])


def _plain_runs(runs: Sequence[Run]) -> list[Run]:
    """Each once, and not where the run itself is among ``runs``."""
    present = {str(run.folder.path.resolve()) for run in runs}
    averages = [run for run in runs if run.results.get("plain") and run.results["plain_run"]["folder"] not in present]
    return list({repr((run.results["plain_run"], run.plain.settings)): run.plain for run in averages}.values())


def _by_seed(runs: Sequence[Run]) -> list[list[Run]]:
    """Each seed may have starting weights of its own, as with init=base/${seed}."""

    def variants(*keys: str) -> int:
        return len({repr([run.settings.get(key) for key in keys]) for run in runs})

    if variants("seed") == 1:
        return [[run] for run in runs]
    of_seed = [key for key in ("seed", "init", "run") if variants("seed", key) == variants("seed")]
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(repr(sorted(item for item in run.settings.items() if item[0] not in of_seed)), []).append(run)
    return list(groups.values())


def _mean(group: Sequence[Run], split: str = "valid") -> float | None:
    scores = [score for run in group if (score := run.score(split)) is not None]
    return fmean(scores) if scores else None


def _order(group: Sequence[Run]) -> tuple[float, bool, bool]:
    """Lowest for the best. Of equal scores an average is the steadier, and a plain run goes before a copy of itself."""
    run = group[0]
    sign = -1 if run.results["higher_is_better"] else 1
    return sign * (_mean(group) or 0.0), not run.is_average, run.model != "plain"
