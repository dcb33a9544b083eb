"""The public surface as the commands and the library show it."""

import inspect
import re
from contextlib import redirect_stdout, suppress
from io import StringIO

import yaml

from frostline import core
from frostline.tools import cli

from commands import ROOT


def printed(*words):
    with redirect_stdout(StringIO()) as out, suppress(SystemExit):
        cli.main(list(words))
    return out.getvalue()


def parameters(function):
    return [str(p.replace(annotation=p.empty)) for p in inspect.signature(function).parameters.values()]


def keyword_only(function):
    return [p.name for p in inspect.signature(function).parameters.values() if p.kind == p.KEYWORD_ONLY]


def calls():
    functions = {name: getattr(core, name) for name in core.__all__ if name not in ("InputError", "Task")}
    return {name: {"parameters": parameters(f), "keywords": keyword_only(f)} for name, f in functions.items()}


def config_keys(command):
    config = yaml.safe_load(printed(*command.split(), "--cfg", "job"))
    inner = [f"{section}.{key}" for section, values in config.items() if isinstance(values, dict) for key in values]
    return [*config, *inner]


def flags(command):
    return sorted(set(re.findall(r"--[a-z][a-z-]+", printed(command, "--help"))))


def presets():
    return sorted(file.relative_to(ROOT / "conf").as_posix() for file in ROOT.glob("conf/*/**/*.yaml"))
