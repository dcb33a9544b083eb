"""The command line over a saved config."""

from collections.abc import Collection, Mapping
from typing import Any

from ....core.errors import InputError
from ..cli.job import Job
from ..schema import flatten

FORGOTTEN: dict[str, object] = {"trainer.stop_at": None, "trainer.reset_optimizer": False, "dry_run": False}
_ABSENT = object()


def overlay(
    saved: dict[str, Any], composed: Mapping[str, Any], job: Job, known: Collection[str] = ()
) -> dict[str, Any]:
    """The saved config, with whatever the command line names taken from the composed one.

    ``known`` lists the keys that the run was saved with. A later key changes only if named itself, never
    through a preset, so that repeating a run's first command continues that run.
    """
    newer = {
        k: v
        for k, v in flatten(saved).items()
        if known and k not in known and not any(f"{n}.".startswith(f"{k}.") for n in job.settings())
    }
    for key, value in FORGOTTEN.items():
        _set(saved, key, value)
    if job.names("trainer.epochs"):
        saved["trainer"]["max_steps"] = None
    for override in job.overrides:
        for key in flatten({override.key_or_group: override.value()}) or [override.key_or_group]:
            if key.split(".")[0] in saved:
                _set(saved, key, _get(composed, key))
    for key, value in newer.items():
        if key.count(".") == 1:
            _set(saved, key, value)
    return saved


def _get(values: Any, key: str) -> object:
    for segment in key.split("."):
        if isinstance(values, list):
            values = dict(zip(map(str, range(len(values))), values, strict=True))
        values = values.get(segment, _ABSENT) if isinstance(values, dict) else _ABSENT
    return values


def _set(values: Any, key: str, value: object) -> None:
    *parents, last = key.split(".")
    for segment in parents:
        if not isinstance(values := values.setdefault(segment, {}), dict):
            raise InputError(f"On a resume, give {key.partition(segment)[0]}{segment} as a whole, not {key}.")
    if value is _ABSENT:
        values.pop(last, None)
    else:
        values[last] = value
