"""The model keys that follow from a model's name alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf

from ..cli import presets
from . import hub


def model_keys(name: str, current: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, object]:
    """Dotted keys for the model ``name``: those of its own preset, else of its family's, else the schema's.

    ``current`` is the model section so far, which stands where it is of that family. ``defaults`` is the schema's.
    """
    if "family" not in defaults:
        return {"model.name": name}
    known = list(_presets(defaults))
    preset = next((own for own in known if own["name"] == name), None)
    if preset:
        family = preset.get("family", defaults["family"])
    else:
        family = hub.read_settings(name, None, [])["config.json"].get("model_type")
    if family == current["family"]:
        return {"model.name": name}
    preset = preset or next((own for own in known if own.get("family", defaults["family"]) == family), {})
    return {f"model.{key}": value for key, value in {**defaults, **preset, "name": name, "family": family}.items()}


def _presets(defaults: Mapping[str, Any]) -> Iterator[Any]:
    """Those that fit the task's schema."""
    for _, file in sorted(presets.files(presets.SHIPPED)["model"].items()):
        preset: Any = OmegaConf.to_container(OmegaConf.load(file))
        if preset.keys() <= defaults.keys():
            yield preset
