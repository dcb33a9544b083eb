"""A sweep's start, and the table at its end. Jobs report through files, since a launcher may run them anywhere."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from ..cli.commands import report_command
from ..cli.console import figure, is_first_rank, print_error, say, table
from ..cli.job import Job, JobResult
from ..recipe import Recipe
from ..schema import WandbConfig
from .folder import RunFolder
from .ranking import Ranking, weights_of
from .runs import Run, read_jobs
from .tracking import log_ranking

_started: list[Path] = []


class SweepStart(Callback):
    """Hydra tells no one but a callback where the sweep goes."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir).resolve()
        is_numbered = "hydra.job.num" in str(OmegaConf.to_container(config.hydra.sweep))
        # Hydra is about to write over the record of that sweep, and makes a warning of any Exception.
        if is_numbered and config.resume != "auto" and any(folder.glob("[0-9]*/config.yaml")):
            way_on = "" if "run" in config else ", or train on with resume=auto"
            print_error(f"{folder} already holds a sweep. Choose another hydra.sweep.dir{way_on}.")
            raise SystemExit(1)
        if is_first_rank():
            _started.append(folder)
            _take_records(folder)


def record(job: Job, ending: JobResult) -> None:
    if job.sweep is not None and is_first_rank():
        entry = {"number": job.number, "settings": job.settings(), "folder": str(job.folder.resolve())}
        entry |= {"status": ending.status, "wandb": ending.wandb and asdict(ending.wandb)}
        (job.sweep / f".job-{job.number}.json").write_text(json.dumps(entry))


def conclude(recipe: Recipe) -> bool:
    """If there was a sweep, print its ranking and give it to W&B. True if any of its jobs failed."""
    if not (_started and (records := _take_records(folder := _started.pop()))):
        return False
    jobs = {Path(job["folder"]): job for job in sorted(records, key=lambda job: job["number"])}
    runs = read_jobs(folder)
    found = {run.folder.path for run in runs}
    runs += [Run(str(job["number"]), RunFolder(path), {}, {}) for path, job in jobs.items() if path not in found]
    ranking = Ranking(runs, next((run.metric([recipe]) for run in runs if run.results), None))

    keys = dict.fromkeys(key for job in jobs.values() for key in job["settings"])
    varied = [key for key in keys if len({job["settings"].get(key) for job in records}) > 1]
    figures = ranking.columns(["valid", "test"])
    rows = []
    for place, run in enumerate(ranking.runs):
        job = jobs.get(run.folder.path, {})
        row = {"job": run.name, **{key: job.get("settings", {}).get(key) for key in varied}}
        row |= {label: cells[place] for label, cells in figures.items()} | {"status": job.get("status")}
        if run.model == "plain":  # it has the settings of its averages, but for the merge's
            row |= {key: None for key in row if key.startswith(("merge", "status"))} | {"job": "plain"}
        rows.append(row)
    numbers = [place for place, label in enumerate(rows[0]) if label in figures]
    say("\n" + table([list(rows[0]), *([figure(cell) for cell in row.values()] for row in rows)], right=numbers))
    if any(run.results for run in runs):
        best = [f"Best on valid: {weights_of(ranking.winner)}"] if ranking.winner else []
        say("\n".join([*ranking.verdict(), *best, f"Next: {report_command(folder)}"]))
        if options := next((job["wandb"] for job in jobs.values() if job["wandb"]), None):
            log_ranking(WandbConfig(**options), folder, rows, " ".join(ranking.verdict()))
    return any(job["status"].startswith("failed") for job in records)


def _take_records(folder: Path) -> list[dict[str, Any]]:
    records = []
    for file in folder.glob(".job-*.json"):
        records.append(json.loads(file.read_text()))
        file.unlink()
    return records
