"""The command line over a saved config."""

from collections.abc import Mapping
from typing import Any

from ...core.errors import InputError
from .job import Job

FORGOTTEN: dict[str, object] = {"trainer.stop_at": None, "trainer.reset_optimizer": False, "dry_run": False}
_ABSENT = object()


def overlay(saved: dict[str, Any], composed: Mapping[str, Any], job: Job) -> dict[str, Any]:
    """The saved config, with whatever the command line names taken from the composed one."""
    for key, value in FORGOTTEN.items():
        _set(saved, key, value)
    if job.names("trainer.epochs"):
        saved["trainer"]["max_steps"] = None
    for override in job.overrides:
        for key in _leaves(override.key_or_group, override.value()):
            if key.split(".")[0] in saved:
                _set(saved, key, _get(composed, key))
    return saved


def _leaves(key: str, value: object) -> list[str]:
    if isinstance(value, dict) and value:
        return [leaf for name, item in value.items() for leaf in _leaves(f"{key}.{name}", item)]
    return [key]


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
