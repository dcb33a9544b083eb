"""The model keys that follow from a model's name alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf

from ..cli import presets
from . import hub


def model_keys(name: str, current: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, object]:
    """Dotted keys for the model ``name``: those of its own preset, else of its size's or family's, else the schema's.

    ``current`` is the model section so far, and ``defaults`` the schema's. Where the family stays, so does a value of
    the user's own.
    """
    if "family" not in defaults:
        return {"model.name": name}
    known = {title: {**defaults, **preset} for title, preset in _presets(defaults)}
    preset = next((own for own in known.values() if own["name"] == name), None)
    settings = {} if preset else hub.read_settings(name, None, [])["config.json"]
    family = preset["family"] if preset else settings.get("model_type")
    preset = preset or known.get(_size_of(settings))
    kin = [own for own in known.values() if own["family"] == family]
    if family == current["family"]:
        keys = {key: value for key, value in (preset or {}).items() if any(own[key] == current[key] for own in kin)}
        keys = {key: value for key, value in keys.items() if value != defaults[key]}
    else:
        keys = {**(preset or next(iter(kin), defaults)), "family": family}
    return {f"model.{key}": value for key, value in {**keys, "name": name}.items()}


def _size_of(settings: Mapping[str, Any]) -> str:
    """The preset for a model with this config.json, or "" where sizes.yaml has none."""
    sizes: Any = OmegaConf.to_container(OmegaConf.load(presets.SHIPPED / "sizes.yaml"))
    return next((size["preset"] for size in sizes if size["config"].items() <= settings.items()), "")


def _presets(defaults: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Those that fit the task's schema."""
    for title, file in sorted(presets.files(presets.SHIPPED)["model"].items()):
        preset: Any = OmegaConf.to_container(OmegaConf.load(file))
        if preset.keys() <= defaults.keys():
            yield title, preset
