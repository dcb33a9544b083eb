"""A typed, read-only config <-> plain values."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import is_dataclass, make_dataclass
from functools import cache
from typing import Any, NoReturn

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ....core.errors import InputError
from ..cli.keys import check_key, describe, keys_of
from ..cli.overrides import escaped
from ..schema import ConfigT, FreezeRuleConfig

_converted: dict[object, Any] = {}


def _refuse(*arguments: object, **options: object) -> NoReturn:
    raise TypeError("The config is read-only.")


class _List(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = append = extend = insert = pop = remove = clear = sort = reverse = _refuse


class _Dict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = update = setdefault = pop = popitem = clear = _refuse


def to_config(schema: type[ConfigT], values: Mapping[str, Any]) -> ConfigT:
    """From resolved values. Keys that they lack get their defaults."""
    _check_keys(schema, values, "")
    is_complete = values.keys() == keys_of(schema).keys()
    config: ConfigT = schema(**_typed_apart(schema, values)) if is_complete else _typed(schema, values, "")
    for name, rule in config.freeze.rules.items():
        if not isinstance(rule, Mapping):
            raise InputError(f"freeze.rules.{name} is written {{match:[encoder],until:100}}, not {rule!r}.")
        config.freeze.rules[name] = _typed(FreezeRuleConfig, rule, f"freeze.rules.{name}.")
    _seal(config)
    return config


def changed(config: ConfigT, keys: Mapping[str, object]) -> ConfigT:
    """A new config, with these dotted keys set."""
    values = plain(config)
    for key, value in keys.items():
        assign(values, key, value)
    return to_config(type(config), values) if keys else config


def assign(values: Any, key: str, value: object) -> None:
    *parents, last = key.split(".")
    for segment in parents:
        values = values.setdefault(segment, {})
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
    """Keep text that looks like an interpolation from being resolved a second time."""
    return plain(value, escaped)


def _typed(schema: type, values: Any, prefix: str) -> Any:
    try:
        return OmegaConf.to_object(OmegaConf.merge(schema, literal(values)))
    except OmegaConfBaseException as error:
        raise InputError(prefix + describe(error)) from None


def _typed_apart(schema: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """OmegaConf is slow, and a job converts much the same config many times. So each section is converted once."""
    typed = {}
    for key, kind in keys_of(schema).items():
        given = values[key]
        lacks_keys = is_dataclass(kind) and isinstance(given, Mapping) and given.keys() != keys_of(kind).keys()
        if (known := (key, kind, repr(given))) not in _converted or lacks_keys:  # a default may read the environment
            _converted[known] = getattr(_typed(_holder(key, kind), {key: given}, ""), key)
        typed[key] = deepcopy(_converted[known])
    return typed


@cache
def _holder(key: str, kind: Any) -> type:
    return make_dataclass("Config", [(key, kind)])


def _check_keys(schema: type, values: Mapping[str, Any], prefix: str) -> None:
    for name, value in values.items():
        if check_key(schema, f"{prefix}{name}") is not Any and isinstance(value, Mapping):
            _check_keys(schema, value, f"{prefix}{name}.")


def _seal(value: Any) -> Any:
    if isinstance(value, dict):
        return _Dict({key: _seal(item) for key, item in value.items()})
    if is_dataclass(value):
        vars(value).update(_seal(vars(value)))
    return _List(map(_seal, value)) if isinstance(value, list) else value
