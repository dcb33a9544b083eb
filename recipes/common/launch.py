"""From a command line to Hydra jobs, with one clear message for whatever is wrong with it."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from ... import conf
from ...core.errors import InputError, did_you_mean, located
from .cli import sweep
from .cli.console import explain, our_messages_only, print_error
from .cli.overrides import normalise, spell_fix
from .schema import check_key, describe

_VALUE_FLAGS = ("cfg", "package", "config_path", "config_name", "config_dir", "info")
_SWITCHES = ("help", "hydra_help", "resolve", "run", "multirun", "shell_completion")


def launch(primary: str, schema: type, main: Callable[[DictConfig], float], argv: Sequence[str] | None = None) -> int:
    """Run ``main`` under Hydra with that primary config. Returns the exit status."""
    ConfigStore.instance().store(f"{primary}_schema", schema)
    with our_messages_only(), sweep.watch() as report:
        try:
            with _as_command_line(_arguments(sys.argv[1:] if argv is None else argv, schema)), _near_keys(schema):
                hydra.main("pkg://frostline.conf", primary, version_base="1.3")(main)()
            status = 0
        except (InputError, OSError, HydraException, OmegaConfBaseException, YAMLError) as error:
            print_error(error_message(error))
            status = 1
        except KeyboardInterrupt:
            print_error("Interrupted.")
            status = 130
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        failures = report()
        return status or int(failures > 0)


def _arguments(typed: Sequence[str], schema: type) -> list[str]:
    """Hydra's flags, wherever they stood, and then the overrides."""
    parsed, unknown = get_args_parser().parse_known_intermixed_args(typed)
    if unknown:
        raise InputError(f"Unknown option {unknown[0]}. Settings are written KEY=VALUE, as in seed=1; see --help.")
    flags = [f"--{name.replace('_', '-')}={value}" for name in _VALUE_FLAGS if (value := getattr(parsed, name))]
    flags += [f"--{name.replace('_', '-')}" for name in _SWITCHES if getattr(parsed, name)]
    if parsed.shell_completion:
        return [*flags, *parsed.overrides]
    roots = [Path(root) for root in (*conf.__path__, parsed.config_dir, parsed.config_path) if root]
    groups = {folder.name for root in roots for folder in root.glob("*/")}
    modes = [f"--{name}" for name in ("run", "multirun", "cfg", "info") if getattr(parsed, name)]
    if modes[1:]:
        raise InputError(f"{' and '.join(modes)} exclude each other. Give one.")
    if not modes and any(word.lstrip("+").startswith("launcher=") for word in parsed.overrides):
        flags, parsed.multirun = [*flags, "--multirun"], True  # Hydra uses a launcher only for sweeps
    sweeping = parsed.multirun or "hydra.mode=MULTIRUN" in parsed.overrides
    return [*flags, *normalise(parsed.overrides, schema, groups, sweeping)]


@contextmanager
def _as_command_line(arguments: list[str]) -> Iterator[None]:
    """Hydra reads sys.argv, and prints a traceback itself unless told to pass errors on."""
    argv, before = sys.argv, {name: os.environ.get(name) for name in ("HYDRA_FULL_ERROR", "PYTHONPATH")}
    sys.argv = [argv[0], *arguments]
    os.environ.setdefault("HYDRA_FULL_ERROR", "1")
    # A launcher's new processes must find a Frostline that is not installed.
    if "--multirun" in arguments and ((root := Path(conf.__path__[0]).parent) / "frostline.py").is_file():
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), before["PYTHONPATH"]]))
    try:
        yield
    finally:
        sys.argv = argv
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def _near_keys(schema: type) -> Iterator[None]:
    """Where Hydra trips over an unknown key in a YAML file or a dict, say what was meant."""
    try:
        yield
    except HydraException as error:
        cause = error.__cause__ or error.__context__
        if (
            isinstance(cause, ConfigKeyError | ConfigAttributeError)
            and cause.full_key
            and not cause.full_key.startswith("hydra")
        ):
            with located(str(error).partition(": ")[0] if str(error).startswith("In '") else ""):
                check_key(schema, cause.full_key)
        raise


def error_message(error: BaseException) -> str:
    if plugin := re.search(r"hydra/launcher/(joblib|submitit)", getattr(error, "missing_cfg_file", None) or ""):
        return f"This launcher needs a plugin: pip install 'hydra-core<1.4' hydra-{plugin[1]}-launcher"
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        hint = "\nFor a selector of your own, use freeze.patterns=[...]." if group == "freeze" else ""
        near = did_you_mean(name, error.options)
        return f"{group} has no preset {name!r}.{near}\nPresets: {', '.join(error.options)}.{hint}"
    if isinstance(error, MissingConfigException) and (error.missing_cfg_file or "").startswith("experiment/"):
        root = Path(conf.__path__[0], "experiment")
        known = sorted(file.relative_to(root).with_suffix("").as_posix() for file in root.rglob("*.yaml"))
        return f"There is no {error.missing_cfg_file}. Experiments: {', '.join(known)}."
    if isinstance(error, OmegaConfBaseException):
        return describe(error)
    if isinstance(error, HydraException):
        text = re.split(r"\n\s*(?:Config search path|full_key):", str(error))[0].replace("++", "")
        text = re.sub(r"\nTo append to your config.*", "", text)
        cause = error.__cause__
        return f"{text}\n{describe(cause)}" if isinstance(cause, OmegaConfBaseException) else text
    return explain(error, spell_fix)
