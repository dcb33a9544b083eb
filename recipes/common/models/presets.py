"""The model keys that follow from a model's name alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf

from ..cli import presets
from . import hub


def model_keys(
    name: str, current: Mapping[str, Any], chosen: str | None, defaults: Mapping[str, Any]
) -> dict[str, object]:
    """Dotted keys for the model ``name``: those of its own preset, else of its size's or family's, else the schema's.

    ``current`` is the model section so far, ``chosen`` the preset that it began as, and ``defaults`` the schema's.
    Where the family stays, so does a value that the user's config has changed.
    """
    if "family" not in defaults:
        return {"model.name": name}
    known = {title: {**defaults, **preset} for title, preset in _presets(defaults)}
    preset = next((own for own in known.values() if own["name"] == name), None)
    settings = {} if preset else hub.read_settings(name, None, [])["config.json"]
    family = preset["family"] if preset else settings.get("model_type")
    preset = preset or known.get(_size_of(settings))
    if family == current["family"]:
        untouched = known.get(chosen or "", defaults)
        keys = {key: value for key, value in (preset or {}).items() if current[key] == untouched[key]}
        keys = {key: value for key, value in keys.items() if value != defaults[key]}
    else:
        kin = (own for own in known.values() if own["family"] == family)
        keys = {**(preset or next(kin, defaults)), "family": family}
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
