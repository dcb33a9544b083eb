"""The config of an averaging job: that of the run it averages, with ``run`` and ``merge`` on top."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig

from ...core.errors import InputError, located, require_choice, require_int
from ...core.storage import store
from ...core.storage.store import expanded
from .cli.job import Job
from .run.folder import RunFolder
from .run.origin import Origin, resolve_from_run
from .run.trained import refuse_idle_keys
from .schema import Config, MergeConfig

_OWN = ("run", "merge", "keymap", "dry_run")
_KEYS_OF = {"last": ["k"], "best": ["k"], "interval": ["k", "first", "last"], "soup": ["k"], "wise": ["alpha"]}


def resolve_averaging(schema: type[Config], composed: DictConfig, job: Job) -> tuple[Origin[Any], list[RunFolder]]:
    refuse_idle_keys(job, [*_OWN, *schema.inference_keys()])
    named = list(composed.run) if isinstance(composed.run, ListConfig) else [composed.run]
    if not named or None in named:
        raise InputError("Name the run to average: run=RUN. For merge=soup, name a sweep or a list of runs.")
    paths = [expanded(str(path)).resolve() for path in named]
    runs = [RunFolder(run) for run in dict.fromkeys(run for path in paths for run in _runs_in(path))]
    config: Any = resolve_from_run(schema, composed, job, runs[0].path, _OWN)
    config.run = [str(path) for path in paths] if len(paths) > 1 else str(paths[0])
    with located("merge."):
        _check(config.merge, job, len(runs))
    return Origin(config, RunFolder(job.folder.resolve()), None), runs


def _runs_in(path: Path) -> list[Path]:
    """The run itself, or a sweep's finished runs."""
    if store.list_checkpoints(path / "checkpoints"):
        return [path]
    if not path.is_dir() or store.is_checkpoint(path):
        fault = (
            "is not a run folder; tools/average_checkpoints.py averages files" if path.exists() else "does not exist"
        )
        raise InputError(f"run: {path} {fault}.")
    finished = [
        file.parent for file in path.glob("*/results.json") if store.list_checkpoints(file.parent / "checkpoints")
    ]
    if not finished:
        raise InputError(f"run: {path} has no checkpoints, and holds no finished run that has.")
    return sorted(finished, key=lambda run: (len(run.name), run.name))


def _check(merge: MergeConfig, job: Job, runs: int) -> None:
    require_choice("name", merge.name, _KEYS_OF)
    # One sweep may cross several ways of averaging with a key that only some of them use.
    for key in ("k", "alpha", "first", "last") if job.sweep is None else ():
        if job.names(f"merge.{key}") and key not in _KEYS_OF[merge.name]:
            raise InputError(
                f"{key} has no effect on merge={merge.name}, which takes {', '.join(_KEYS_OF[merge.name])}."
            )
    if merge.k is not None or merge.name not in ("soup", "wise"):
        require_int("k", merge.k, 1)
    if not 0 <= merge.alpha <= 1:
        raise InputError(f"alpha is the share of the fine-tuned weights, from 0 to 1, not {merge.alpha}.")
    if merge.name == "soup" and runs < 2:
        raise InputError("name is soup, which mixes several runs. Give run= a sweep folder, or a list of runs.")
    if merge.name != "soup" and runs > 1:
        raise InputError(
            f"name is {merge.name}, which takes one run, and run= holds {runs}. Name one, or use merge=soup."
        )
