"""Hydra's overrides: adding the "+" and the quotes that users may leave out, and printing what they can paste back."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from ....core.errors import Hint, InputError
from .keys import check_key, flatten, keys_of
from .presets import SHIPPED

_PARSER = OverridesParser.create()
#: An item of a list or a sweep: in quotes already, or up to the next comma or bracket.
_ITEM = r"""\s*(?P<item>"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|(?:\$\{[^}]*\}|[^,\[\]{}])+)"""
#: A name in a dict, with its colon.
_NAME = r"(?<=[{,])\s*[\w-]+\s*:"
_PATH_KEYS = {"init", "run", "resume", "audio", "input", "out", "model.name", "tokenizer.path", "cache.dir"}
_PATH_KEYS |= {"data.train", "data.valid", "data.test", "data.root", "hydra.run.dir", "hydra.sweep.dir"}
#: A dict given for one of these replaces the earlier value, and does not merge with it.
WHOLE_KEYS = ("data.train", "data.valid", "data.test", "data.shares")
#: Where the config keeps an argument of ``core``. The others are the trainer's.
_SECTIONS = {"tied": "freeze", "skip": "keymap", "rename": "keymap"}


def parse(override: str) -> Override | None:
    try:
        return _PARSER.parse_override(override)
    except HydraException:
        return None


def argument(key: str, value: object) -> str:
    """``key=value``, quoted for both Hydra and the shell."""
    return shlex.quote(f"{key}={spell(value)}")


def spell_hint(fix: Hint) -> str:
    value = fix.value
    if isinstance(value, Mapping):
        value = [{"old": old, "new": new} for old, new in value.items()]
    return argument(f"{_SECTIONS.get(fix.argument, 'trainer')}.{fix.argument}", value)


def spell(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(spell, value)) + "]"
    if not isinstance(value, str | Path):
        return "null" if value is None else str(value).lower()
    text = str(value)
    plain = parse(f"key={text}") if re.fullmatch(r"[\w./*:@+-]+", text, re.ASCII) else None
    return text if plain is not None and plain.value() == text else quoted(escaped(text))


def escaped(text: str) -> str:
    """So that OmegaConf reads it as it is. It halves the backslashes before a "${", and takes one as an escape."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def for_hydra(arguments: Sequence[str], schema: type) -> list[str]:
    """The command line as Hydra needs it: checked and quoted overrides, and then its own flags, untouched."""
    typed: list[str] = []
    flags: list[str] = []
    for previous, word in zip(["", *arguments], arguments, strict=False):
        is_flag = word.startswith("-") or (previous.startswith("-") and not re.search(r"^~|=", word))
        (flags if is_flag else typed).append(word)
    if {"-sc", "--shell-completion"} & set(flags):
        return list(arguments)
    keys = [override.partition("=")[0].lstrip("+") for override in typed]
    if keys.count("freeze") > 1:
        raise InputError("freeze is given twice. To combine presets, list them: '+freeze=[encoder,embeddings]'")
    # Hydra uses a launcher only for sweeps. The commas in a path depend on the mode, so it must be known here.
    if "launcher" in keys or any(override.endswith("experiment=average/sweep") for override in typed):
        typed.append("hydra.mode=MULTIRUN")
    sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*flags, *typed})
    folders = [SHIPPED, *(Path(flag.split("=", 1)[-1]) for flag in flags)]  # as in --config-dir=FOLDER
    return [*(_override(override, schema, folders, sweep) for override in typed), *flags]


def _override(typed: str, schema: type, folders: list[Path], sweep: bool) -> str:
    """A "+" is never required, and never lets a typo through."""
    left, equals, value = typed.partition("=")
    key = left.lstrip("+")
    if left.startswith("~"):
        return typed
    if not (key and equals):
        raise InputError(f"{typed!r} is not KEY=VALUE. Write no spaces around '=' or in a list; see --help.")
    value = _value(key, value, sweep and not key.startswith("hydra."))
    if (parsed := parse(f"key={value}")) is None:
        raise InputError(
            f"Cannot read {typed}\nCheck its brackets, as in [A,B] or {{NAME:A,NAME:[B,C]}}. Put the whole argument "
            "in single quotes for the shell, and double quotes around any item with a comma or a bracket."
        )
    given = parsed.value()
    if key in WHOLE_KEYS and isinstance(given, dict) and len(given) < len(re.findall(_NAME + "(?!//)", value)):
        raise InputError(f"{typed} has a name twice. List its paths under one name, as in {{calls:[A,B]}}.")
    if re.search(r"^hydra\b|[/@]", key):
        return f"{key if key.startswith(('hydra.run.', 'hydra.sweep.')) else left}={value}"
    if not value.startswith("{") and any(os.path.isdir(folder / key) for folder in folders):  # a group
        if given is None:
            raise InputError(f"{key} takes a preset, not null. --help lists them; some groups have one named none.")
        is_in_defaults = key in (*keys_of(schema), "experiment", "launcher")
        return f"{key if is_in_defaults else left}={value}"
    for leaf in flatten({key: given}) or [key]:
        check_key(schema, leaf)
    return f"++{key}={value}"


def _value(key: str, value: str, sweep: bool) -> str:
    """Quoted where Hydra's parser would refuse it, or would misread a path."""
    is_path = key in _PATH_KEYS or ("," in value and os.path.exists(value))
    if is_path and not value:
        raise InputError(f"{key}= is empty. Give a path, or leave the key out.")
    parsed = parse(f"key={value}")
    if parsed is not None and (not is_path or (sweep and value.endswith(")"))):  # such as choice(a,b)
        return value
    if _exists(os.path.expanduser(value)) or not (sweep or value.startswith(("[", "{"))):
        return _item(value, is_path)
    name = f"(?:{_NAME})?+" if value.startswith(("{", "[{")) else ""
    entry = re.compile(f"(?P<name>{name})(?:{_ITEM})?")
    return entry.sub(lambda found: found["name"] + _item((found["item"] or "").strip(), is_path), value)


def _item(text: str, is_path: bool) -> str:
    path = os.path.expanduser(text)
    if is_path and _exists(path):
        return spell(path)
    parsed = parse(f"key={text}")
    return text if parsed is not None and (not is_path or isinstance(parsed.value(), str | None)) else quoted(path)


def _exists(path: str) -> bool:
    """Whether it exists, or each "${" of it is in a folder that does. Such a path is not interpolated."""
    folders = [folder for folder in Path(path).parents if 0 < str(folder).count("${") == path.count("${")]
    return os.path.exists(path) or any(map(os.path.exists, folders))
