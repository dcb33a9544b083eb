"""Plain values <-> the schema's dataclasses. OmegaConf converts and checks them."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, make_dataclass, replace
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ....core.errors import InputError
from ..cli.keys import check_key, describe
from ..cli.overrides import escaped
from ..schema import ConfigT, FreezeRuleConfig


def to_config(schema: type[ConfigT], values: Mapping[str, Any]) -> ConfigT:
    """From values that are taken literally. Keys that they lack get their defaults."""
    config: ConfigT = merged(schema, literal(values))
    return config


def merged(schema: type, values: Mapping[str, Any]) -> Any:
    """An instance of ``schema`` with ``values`` over its defaults, and their interpolations resolved."""
    _check_keys(schema, values, "")
    config = _typed(schema, values, "")
    rules = config.freeze.rules if hasattr(config, "freeze") else {}
    for name, rule in rules.items():
        if not isinstance(rule, Mapping):
            raise InputError(f"freeze.rules.{name} is written {{match:[encoder],until:100}}, not {rule!r}.")
        rules[name] = _typed(FreezeRuleConfig, literal(rule), f"freeze.rules.{name}.")
    return config


def changed(config: ConfigT, keys: Mapping[str, object]) -> ConfigT:
    """A new config, with these dotted keys set. OmegaConf is slow, so it gets only the sections that they are in."""
    schema: type = type(config)
    sections = {name: check_key(schema, name) for name in (key.partition(".")[0] for key in keys)}
    values = {name: plain(getattr(config, name)) for name in sections}
    for key, value in keys.items():
        assign(values, key, value)
    return replace(config, **vars(merged(make_dataclass("Sections", sections.items()), literal(values))))


def assign(values: Any, key: str, value: object) -> None:
    *parents, last = key.split(".")
    for segment in parents:
        if values.get(segment) is None:
            values[segment] = {}
        values = values[segment]
        if not isinstance(values, dict):
            raise InputError(f"On a resume, give {key.partition(segment)[0]}{segment} as a whole, not {key}.")
    values[last] = value


def plain(value: Any, text: Callable[[str], str] = str) -> Any:
    """A copy made of dicts and lists, with each string passed through ``text``."""
    if isinstance(value, Mapping) or is_dataclass(value):
        items = value if isinstance(value, Mapping) else vars(value)
        return {key: plain(item, text) for key, item in items.items()}
    if isinstance(value, list):
        return [plain(item, text) for item in value]
    return text(value) if isinstance(value, str) else value


def literal(value: Any) -> Any:
    """Keep text that looks like an interpolation from being resolved."""
    return plain(value, escaped)


def _typed(schema: type, values: Any, prefix: str) -> Any:
    try:
        return OmegaConf.to_object(OmegaConf.unsafe_merge(schema, values))
    except OmegaConfBaseException as error:
        raise InputError(prefix + describe(error)) from None


def _check_keys(schema: type, values: Mapping[str, Any], prefix: str) -> None:
    for name, value in values.items():
        if check_key(schema, f"{prefix}{name}") is not Any and isinstance(value, Mapping):
            _check_keys(schema, value, f"{prefix}{name}.")
