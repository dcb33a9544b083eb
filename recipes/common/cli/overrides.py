"""Hydra's override syntax: forgiving what users type, and printing what they can paste back."""

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from ....core.errors import Fix, InputError
from .keys import check_key, flatten

_PATH_KEYS = {"init", "run", "resume", "audio", "input", "out", "model.name", "tokenizer.path", "cache.dir"}
_PATH_KEYS |= {"data.train", "data.valid", "data.test", "data.root", "hydra.run.dir", "hydra.sweep.dir"}
#: A dict given for one of these replaces the earlier value, and does not merge with it.
WHOLE_KEYS = ("data.train", "data.valid", "data.test", "data.shares")
#: Where the config keeps an argument of ``core``. The others are the trainer's.
_SECTIONS = {"tied": "freeze", "skip": "keymap", "rename": "keymap"}


def parse(override: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        return None


def argument(key: str, value: object) -> str:
    """``key=value``, quoted for both Hydra and the shell."""
    return shlex.quote(f"{key}={_spell(value)}")


def spell_fix(fix: Fix) -> str:
    value = fix.value
    if isinstance(value, Mapping):
        value = [{"old": old, "new": new} for old, new in value.items()]
    return argument(f"{_SECTIONS.get(fix.argument, 'trainer')}.{fix.argument}", value)


def _spell(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_spell, value)) + "]"
    if not isinstance(value, str | Path):
        return str(value).lower()
    text = str(value)
    plain = parse(f"key={text}") if re.fullmatch(r"[\w./*:@+-]+", text, re.ASCII) else None
    return text if plain is not None and plain.value() == text else quoted(escaped(text))


def escaped(text: str) -> str:
    """So that OmegaConf reads it as it is. It halves the backslashes before a "${", and takes one as an escape."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def normalise(typed: Sequence[str], schema: type, groups: Collection[str], sweep: bool) -> list[str]:
    """The overrides as Hydra needs them. A "+" is never required, and never lets a typo through."""
    overrides = []
    named = []
    for override in typed:
        left, equals, value = override.partition("=")
        key = left.lstrip("+~")
        if not equals and not left.startswith("~"):
            raise InputError(f"{override!r} is not KEY=VALUE. Write no spaces around '=' or in a list; see --help.")
        is_group = key in groups and not value.startswith("{")
        if is_group and value == "null":
            raise InputError(f"{key} takes a preset, not null. --help lists them; some groups have one named none.")
        if key.startswith(("hydra.run.", "hydra.sweep.")):
            left = left.lstrip("+")
        if not (is_group or re.search(r"^hydra\b|[/@]", key)):
            parsed = parse(f"key={value}")
            given = parsed.value() if parsed else None
            for leaf in flatten({key: given}) or [key]:
                check_key(schema, leaf)
            left = left if left.startswith("~") else f"++{key}"
        elif is_group and not left.startswith("~") and key in [*schema.__dataclass_fields__, "experiment", "launcher"]:  # type: ignore[attr-defined]
            left = key
            named.append(key)
        overrides.append(f"{left}={_readable(key, value, sweep)}" if equals else left)
    if named.count("freeze") > 1:
        raise InputError("freeze is given twice. To combine presets, list them: '+freeze=[encoder,embeddings]'")
    return overrides


def _readable_path(value: str, parsed: Override | None, sweep: bool, takes_names: bool) -> str:
    value = os.path.expanduser(value)
    if _is_real(value):
        return quoted(escaped(value))
    if re.fullmatch(r"\[[^\"'\[\]]+\]", value):
        return f"[{','.join(map(_quoted_path, value[1:-1].split(',')))}]"
    if takes_names and value.startswith("{"):
        return value if re.search(r"[\"']|\},\{", value) else _named_sources(value)  # Hydra's own words, or a sweep
    if parsed is None:
        return quoted(value)
    if parsed.is_sweep_override():
        return value if sweep else quoted(value)
    return value if value == "null" or isinstance(parsed.value(), str | list) else quoted(value)


def _named_sources(value: str) -> str:
    entry = r"\s*([\w-]+)\s*:\s*(\[[^\]]*\]|(?:\$\{[^}]*\}|[^,{}])++)"
    entries = re.findall(entry, value)
    if not re.fullmatch(rf"\{{{entry}(?:,{entry})*\}}", value) or len(dict(entries)) < len(entries):
        raise InputError(
            f"Cannot read {value}. Named sources are written {{calls:PATH,general:[PATH,PATH]}}, "
            "each name once and without dots."
        )
    return "{" + ",".join(f"{name}:{_named_source(source)}" for name, source in entries) + "}"


def _named_source(source: str) -> str:
    return f"[{','.join(map(_quoted_path, source[1:-1].split(',')))}]" if source[0] == "[" else _quoted_path(source)


def _quoted_path(typed: str) -> str:
    path = os.path.expanduser(typed.strip())
    return quoted(escaped(path) if _is_real(path) else path)


def _is_real(path: str) -> bool:
    """Whether it exists, or lies in a folder that exists and has each "${" of it."""
    if os.path.exists(path):
        return True
    return "${" in path and any(
        str(p).count("${") == path.count("${") and os.path.exists(p) for p in Path(path).parents
    )


def _readable(key: str, value: str, sweep: bool) -> str:
    """Quote a value that Hydra would reject or misread: a path with '=', a comma or an accent, say."""
    parsed = parse(f"key={value}")
    if key in _PATH_KEYS:
        if not value:
            raise InputError(f"{key}= is empty. Give a path, or leave the key out.")
        return _readable_path(value, parsed, sweep, key in WHOLE_KEYS)
    if key == "data.columns" and parsed is None:  # a column's name may have accents
        value = re.sub(r"(?<=[:\[,])[^:,\[\]{}\"']+(?=[,\]}])", lambda name: quoted(name[0].strip()), value)
        parsed = parse(f"key={value}")
    if parsed is None and value.startswith(("[", "{")):
        raise InputError(
            f"Cannot read {key}={value}\nCheck its brackets, put the whole argument in single quotes for the shell, "
            "and put double quotes around any item with special characters."
        )
    if parsed is not None and parsed.is_sweep_override() and not sweep:
        raise InputError(f"{key}={value} has several values. Add -m to sweep over them, or write a list: [{value}]")
    return quoted(value) if parsed is None else value
