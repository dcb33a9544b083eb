"""What an export may say of its run: only what rebuilds and runs the model, since it is made to be shared."""

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ...recipes.common.config.values import plain
from ...recipes.common.schema import Config

#: Stands for the name of a starting model that was read from a folder.
LOCAL_MODEL = "a local model"
#: These may come from a folder of the user's, and transformers notes in them where it read a model.
_SETTINGS_FILES: tuple[str, ...] = ("config.json", "generation_config.json", "preprocessor_config.json")
_SETTINGS_FILES += ("processor_config.json", "tokenizer_config.json")


def public_name(config: Config) -> str | None:
    """The starting model's hub id or built-in name. None where it was a folder."""
    name = config.model.name
    return None if _is_path(name) or name == LOCAL_MODEL else name


def public_config(config: Config) -> dict[str, Any]:
    """A config with the run's model and the task's own sections, such as ``decode``. All else is at its default."""
    own = plain(config)
    values = plain(type(config)())
    tasks_sections = own.keys() - {key.name for key in fields(Config)}
    for section in ("model", *tasks_sections):
        values[section] = _without_paths(own[section], values[section])
    if public_name(config) is None:
        values["model"] |= {"name": LOCAL_MODEL, "pretrained": False}
    for key, value in own["data"].items():
        if key.endswith("language") or isinstance(value, int | float):
            values["data"][key] = value
    if config.data.train is None:
        values["data"]["demo"] = config.data.demo
    del values["wandb"], values["cache"]
    return dict(values)


def public_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """A model's small files, without the paths in its settings."""
    settings = {name: _public_settings(json.loads(files[name])) for name in _SETTINGS_FILES if name in files}
    return {**files, **{name: json.dumps(content, indent=2).encode() for name, content in settings.items()}}


def _public_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    public = {}
    for key, value in settings.items():
        if key.endswith("name_or_path") or _is_path(value):
            continue
        is_nested_config = isinstance(value, dict) and key not in ("id2label", "label2id")
        public[key] = _public_settings(value) if is_nested_config else value
    return public


def _without_paths(value: Any, default: Any) -> Any:
    if isinstance(value, dict):
        defaults = default if isinstance(default, dict) else {}
        return {key: _without_paths(item, defaults.get(key)) for key, item in value.items()}
    return default if _is_path(value) else value


def _is_path(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_is_path, value))
    if not isinstance(value, str):
        return False
    return os.path.isabs(value) or value.startswith(("~", "./", "../")) or (os.sep in value and os.path.exists(value))
