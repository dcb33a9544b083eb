"""The table at the end of a sweep. Jobs report through files, since a launcher may run them anywhere."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from .commands import report_command, shortest_path
from .console import print_error, say, table
from .job import Job, JobResult

_started: list[Path] = []


class SweepStart(Callback):
    """Hydra tells no one but a callback where the sweep goes."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir).absolute()
        is_numbered = "hydra.job.num" in str(OmegaConf.to_container(config.hydra.sweep))
        # Hydra is about to write over the record of that sweep, and makes a warning of any Exception.
        if is_numbered and config.resume != "auto" and any(folder.glob("[0-9]*/config.yaml")):
            fault = f"{folder} already holds a sweep."
            print_error(f"{fault} Choose another hydra.sweep.dir, or train on with resume=auto.")
            raise SystemExit(1)
        _started.append(folder)
        _take_records(folder)


def record(job: Job, ending: JobResult) -> None:
    if job.sweep is not None:
        entry = {"number": job.number, "settings": job.settings(), "folder": str(job.folder), "status": ending.status}
        sign = -1 if ending.results and ending.results["higher_is_better"] else 1
        entry |= {"results": ending.results, "rank": math.inf if math.isnan(ending.score) else sign * ending.score}
        (job.sweep / f".job-{job.number}.json").write_text(json.dumps(entry))


def report() -> int:
    """Print the table, if there was a sweep, and count its failed jobs."""
    return _report(_started.pop()) if _started else 0


def _take_records(folder: Path) -> list[dict[str, Any]]:
    records = []
    for file in folder.glob(".job-*.json"):
        records.append(json.loads(file.read_text()))
        file.unlink()
    return records


def _score(entry: Mapping[str, Any], split: str) -> float | None:
    results = entry["results"]
    return results["after"].get(split, {}).get(results["metric"]) if results else None


def _loops(entry: Mapping[str, Any], split: str) -> str:
    """The count of the result's looping hypotheses, and its score without them. Empty if it has none."""
    found = (entry["results"] or {}).get("loops", {}).get(split)
    if not (found and (count := found["hypotheses"]["after"])):
        return ""
    return f"{count} ({found['without']['after']:.1f})" if found["without"] else str(count)


def _report(folder: Path) -> int:
    if not (records := _take_records(folder)):
        return 0
    records.sort(key=lambda job: (job["rank"], job["number"]))
    keys = dict.fromkeys(key for job in records for key in job["settings"])
    varied = [key for key in keys if len({job["settings"].get(key) for job in records}) > 1]
    metric = "/".join(sorted({job["results"]["metric"].upper() for job in records if job["results"]}))
    looping = [split for split in ("valid", "test") if any(_loops(job, split) for job in records)]
    loops = [f"{split} loops ({metric} without)" for split in looping]
    rows = [["job", *varied, f"valid {metric}", f"test {metric}", *loops, "train s", "status"]]
    for job in records:
        figures = [_score(job, "valid"), _score(job, "test"), job["results"] and job["results"]["train_seconds"]]
        cells = ["-" if figure is None else f"{figure:.1f}" for figure in figures]
        cells[2:2] = [_loops(job, split) or "-" for split in looping]
        rows.append([str(job["number"]), *(job["settings"].get(key, "") for key in varied), *cells, job["status"]])
    say("\n" + table(rows, right=[0, *range(len(varied) + 1, len(rows[0]) - 1)]))
    if _score(records[0], "valid") is not None:
        weights = Path(records[0]["folder"], name := records[0]["results"]["checkpoint"])
        say(f"Best on valid: {shortest_path(weights) if weights.exists() else name}\nNext: {report_command(folder)}")
    return sum(job["status"].startswith("failed") for job in records)
