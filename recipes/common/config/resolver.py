"""The one resolver: defaults < the saved run < the command line."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ..cli.job import Job
from ..cli.keys import flatten
from ..cli.overrides import WHOLE_KEYS
from ..schema import SPLITS, ConfigT
from .learning_rate import with_learning_rate
from .values import assign, literal, plain, to_config

#: A saved run has no say over these.
FORGOTTEN: dict[str, object] = {"trainer.stop_at": None, "trainer.reset_optimizer": False, "dry_run": False}
_PATHS = ("init", "tokenizer.path", "cache.dir", "data.root", *(f"data.{split}" for split in SPLITS))


def resolve(
    schema: type[ConfigT],
    composed: DictConfig,
    job: Job,
    saved: Mapping[str, Any] | None = None,
    defaults: Mapping[str, object] | None = None,
) -> ConfigT:
    """``defaults`` are dotted keys that count over the presets and over ``saved``, unless the command names them."""
    defaults = job.unnamed(defaults or {})
    composed = composed.copy()
    # Before interpolation, so that what depends on these keys follows.
    for key, value in (defaults if saved is None else {}).items():
        OmegaConf.update(composed, key, literal(value), merge=False)
    values: Any = OmegaConf.to_container(composed, resolve=True)
    if saved is not None:
        values = _over_saved(schema, saved, FORGOTTEN | defaults, values, job)
    for key in _PATHS:
        with suppress(KeyError):
            assign(values, key, absolute(_get(values, key)))
    if os.path.isfile(os.path.join(values["model"]["name"], "config.json")):
        values["model"]["name"] = absolute(values["model"]["name"])
    return with_learning_rate(to_config(schema, values))


def absolute(path: Any) -> Any:
    """Saved paths must hold from any working directory."""
    if isinstance(path, dict):
        return {str(name): absolute(item) for name, item in path.items()}
    if isinstance(path, str) and path.startswith("hf://"):
        return path
    if isinstance(path, list):
        return [absolute(str(item)) for item in path]
    return os.path.abspath(os.path.expanduser(path)) if isinstance(path, str) else path


def _over_saved(
    schema: type[ConfigT], saved: Mapping[str, Any], defaults: Mapping[str, object], composed: Any, job: Job
) -> Any:
    to_config(schema, composed)  # a wrong key is refused even where the saved run's value would count
    values = plain(to_config(schema, saved))
    for key, value in defaults.items():
        assign(values, key, value)
    if job.names("trainer.epochs"):
        values["trainer"]["max_steps"] = None
    # Naming the run's own kind of adapter again must not reset its sizes.
    unchanged = ["adapter"] if composed["adapter"]["name"] == values["adapter"]["name"] else []
    for override in (override for override in job.overrides if override.key_or_group not in unchanged):
        given = None if override.key_or_group in WHOLE_KEYS else override.value()
        for key in flatten({override.key_or_group: given}) or [override.key_or_group]:
            if key.split(".")[0] in values:
                _copy(key, composed, values)
    return values


def _copy(key: str, source: Any, target: Any) -> None:
    try:
        assign(target, key, _get(source, key))
    except KeyError:  # the command has deleted it, with ~
        assign(target, key, None)
        *parents, last = key.split(".")
        del reduce(dict.__getitem__, parents, target)[last]


def _get(values: Any, key: str) -> Any:
    for segment in key.split("."):
        if not isinstance(values, dict):
            raise KeyError(key)
        values = values[segment]
    return values
