"""Dotted config keys, and what was meant by one that does not exist."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from omegaconf.errors import OmegaConfBaseException

from ....core.errors import InputError, did_you_mean
from ..schema import FreezeConfig, FreezeRuleConfig

keys_of: Callable[[Any], Mapping[str, Any]] = cache(get_type_hints)


def check_key(schema: type, key: str) -> Any:
    """The type of a dotted key. Hydra itself lets any key through if it comes with a "+"."""
    kind: Any = schema
    segments = key.split(".")
    for depth, segment in enumerate(segments):
        parent = ".".join(segments[:depth])
        if kind is Any or get_origin(kind) in (dict, list):
            kind = Any if kind is Any else get_args(kind)[-1]
        elif not is_dataclass(kind):
            raise InputError(f"Unknown key {key!r}: {parent} takes a value, as in {parent}=VALUE.")
        elif segment in (known := keys_of(kind)):
            kind = dict[str, FreezeRuleConfig] if (kind, segment) == (FreezeConfig, "rules") else known[segment]
        else:
            elsewhere = [name for name in _all_keys(schema) if name.endswith(f".{segments[-1]}")]
            elsewhere = ["optim.lr"] if segments[-1] in ("lr", "learning_rate") else elsewhere
            siblings = [".".join([*segments[:depth], name, *segments[depth + 1 :]]) for name in known]
            near = did_you_mean(segment, known) and did_you_mean(key, siblings)
            near = near or (f" Did you mean {elsewhere[0]!r}?" if elsewhere else "")
            raise InputError(f"Unknown key {key!r}.{near}\n{parent or 'The top level'} has: {', '.join(known)}.")
    return kind


def _all_keys(schema: type, prefix: str = "") -> Iterator[str]:
    for name, kind in keys_of(schema).items():
        is_section = isinstance(kind, type) and is_dataclass(kind)
        yield from _all_keys(kind, f"{prefix}{name}.") if is_section else [prefix + name]


def flatten(config: Mapping[str, Any], prefix: str = "", separator: str = ".") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, name + separator, separator) if isinstance(value, Mapping) else {name: value}
    return flat


def describe(error: OmegaConfBaseException) -> str:
    """OmegaConf's message, without its dump of internals."""
    reason = str(error).partition("\n")[0]
    return f"{error.full_key}: {reason}" if error.full_key else reason
