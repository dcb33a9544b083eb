"""The one merge: the schema < the saved run, or else the presets < the command line."""

import os
from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ..cli.job import Job
from ..cli.keys import flatten
from ..cli.overrides import WHOLE_KEYS
from ..schema import SPLITS, Config, ConfigT
from .learning_rate import with_learning_rate
from .values import assign, changed, literal, merged, plain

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
    presets: Any = OmegaConf.to_container(composed)  # with the overrides, and not yet interpolated
    values = presets if saved is None else literal(saved)
    implied = {**({} if saved is None else FORGOTTEN), **(defaults or {})}
    if job.names("trainer.epochs"):
        implied["trainer.max_steps"] = None
    for key, value in literal(job.unnamed(implied)).items():
        assign(values, key, value)
    for override in job.overrides:
        key, given = override.key_or_group, override.value()
        if key in WHOLE_KEYS and isinstance(given, dict):
            assign(values, key, given)
        elif saved is not None and _changes_a_saved_run(key, presets, saved):
            for leaf in flatten({key: given}) or [key]:
                _copy(leaf, presets, values)
    config: ConfigT = merged(schema, values)
    return with_learning_rate(changed(config, _absolute_paths(config)))


def _changes_a_saved_run(key: str, presets: Mapping[str, Any], saved: Mapping[str, Any]) -> bool:
    """An experiment does not, and naming the run's own kind of adapter again must not reset its sizes."""
    is_same_adapter = key == "adapter" and presets["adapter"]["name"] == _get(saved, "adapter.name")
    return key.partition(".")[0] in presets and not is_same_adapter


def _copy(key: str, source: Any, target: Any) -> None:
    assign(target, key, _get(source, key))
    parent, _, name = key.rpartition(".")
    if parent and name not in (_get(source, parent) or {}):  # the command has deleted it, with ~
        del _get(target, parent)[name]


def _absolute_paths(config: Config) -> dict[str, object]:
    values = plain(config)
    is_folder = os.path.isfile(os.path.join(config.model.name, "config.json"))
    paths = {key: _get(values, key) for key in [*_PATHS, *(["model.name"] if is_folder else [])]}
    return {key: absolute(path) for key, path in paths.items() if path is not None}


def absolute(path: Any) -> Any:
    """Saved paths must hold from any working directory."""
    if isinstance(path, dict):
        return {str(name): absolute(item) for name, item in path.items()}
    if isinstance(path, str) and path.startswith("hf://"):
        return path
    if isinstance(path, list):
        return [absolute(str(item)) for item in path]
    return os.path.abspath(os.path.expanduser(path)) if isinstance(path, str) else path


def _get(values: Any, key: str) -> Any:
    """None for a key that is absent."""
    for segment in key.split("."):
        values = values.get(segment) if isinstance(values, dict) else None
    return values
