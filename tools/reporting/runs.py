"""Run folders, read back and ranked."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...recipes.common.cli.keys import flatten
from ...recipes.common.config.saved import read_config
from ...recipes.common.run.folder import RunFolder

log = logging.getLogger(__name__)

_NOT_SETTINGS = ("wandb.", "resume", "dry_run", "trainer.stop_at")


@dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder
    #: The config, flattened to dotted keys. Empty for a job that failed before it started.
    settings: dict[str, Any]
    rows: list[dict[str, Any]]
    results: dict[str, Any] | None

    def score(self, split: str, when: str = "after") -> float | None:
        return None if self.results is None else (self.results[when] or {}).get(split, {}).get(self.results["metric"])

    def series(self, key: str) -> tuple[list[int], list[float]]:
        rows = [row for row in self.rows if row.get(key) is not None]
        return [row["step"] for row in rows], [row[key] for row in rows]

    def unfreeze_steps(self) -> list[int]:
        return [a["step"] for a, b in pairwise(self.rows) if b.get("trainable", 0) > a.get("trainable", math.inf)]

    def predictions(self, split: str, when: str = "after") -> list[dict[str, Any]]:
        return [row for row in self.folder.read_predictions(split, when) if "hypothesis" in row]


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Best on valid first, and runs without a result last."""
    runs = []
    for folder in folders:
        if RunFolder(folder).config.is_file():
            runs.append(read_run(folder.resolve().name, folder))
            continue
        children = sorted(folder.glob("*/"), key=lambda child: (len(child.name), child.name))
        is_sweep = (folder / "multirun.yaml").is_file()
        jobs = [child for child in children if RunFolder(child).config.is_file() or (is_sweep and child.name.isdigit())]
        if not jobs:
            fault = "is neither a run nor a sweep: it has no config.yaml" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {fault}.")
        prefix = f"{folder.resolve().name}/" if len(folders) > 1 else ""
        runs += [read_run(prefix + job.name, job) for job in jobs]
    metrics = {run.results["metric"] for run in runs if run.results}
    if len(metrics) > 1:
        raise InputError(f"These runs are scored by {' and '.join(sorted(metrics))}. Report on each kind separately.")
    sign = -1 if any(run.results and run.results["higher_is_better"] for run in runs) else 1
    return sorted(runs, key=lambda run: (run.score("valid") is None, sign * (run.score("valid") or 0)))


def differing_keys(runs: Sequence[Run]) -> list[str]:
    started = [run.settings for run in runs if run.settings]
    keys = dict.fromkeys(key for settings in started for key in settings if not key.startswith(_NOT_SETTINGS))
    return [key for key in keys if len({repr(settings.get(key)) for settings in started}) > 1]


def read_run(name: str, path: Path) -> Run:
    folder = RunFolder(path)
    results = folder.read_results()
    if results is None and folder.results.exists():
        raise InputError(f"{folder.results} is damaged. Resume the run, or repeat the job, to make it again.")
    if results is not None and not {"metric", "higher_is_better", "before", "after"} <= set(results):
        raise InputError(f"{folder.results} is not the results file of a Frostline run.")
    config = read_config(folder.config) if folder.config.is_file() else {}
    if "freeze" in config:
        config["freeze"]["rules"] = ", ".join(_rule(*item) for item in config["freeze"]["rules"].items()) or "none"
    return Run(name, folder, flatten(config), _read_metrics(folder.metrics), results)


def _rule(name: str, rule: Mapping[str, Any]) -> str:
    """A preset by its name, and whatever else is set on it."""
    usual = {"match": [name], "tied": "freeze", "gradual": name == "gradual"}
    extras = [f"{key} {value}" for key, value in rule.items() if value and value != usual.get(key)]
    return f"{name} ({', '.join(extras)})" if extras else name


def _read_metrics(file: Path) -> list[dict[str, Any]]:
    rows = []
    for number, line in enumerate(file.read_bytes().splitlines() if file.is_file() else [], 1):
        try:
            row = json.loads(line)
            rows.append(row | {"step": row["step"]})
        except (ValueError, KeyError, TypeError):
            log.warning("%s:%d is damaged, so the curves lack that step.", file, number)
    return rows
