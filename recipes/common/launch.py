"""From a command line to Hydra jobs, with one clear message for whatever is wrong with it."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import env_override, run_job
from hydra.errors import HydraException, MissingConfigException
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from ... import conf
from ...core.errors import InputError, did_you_mean, located
from .cli import sweep
from .cli.console import explain, our_messages_only, print_error
from .cli.keys import check_key, describe
from .cli.overrides import normalise, quoted, spell_fix

_CONFIGS = "frostline.conf"
#: Hydra's flags, each with its short form.
_VALUE_FLAGS = {"cfg": "c", "package": "p", "config-path": "cp", "config-name": "cn", "config-dir": "cd", "info": "i"}
_SWITCHES = {"help": "h", "run": "r", "multirun": "m", "shell-completion": "sc"}
_SWITCHES |= {name: name for name in ("hydra-help", "resolve", "version")}


def launch(primary: str, schema: type, main: Callable[[DictConfig], float], argv: Sequence[str] | None = None) -> int:
    """Run ``main`` under Hydra with that primary config. Returns the exit status."""
    ConfigStore.instance().store(f"{primary}_schema", schema)
    with our_messages_only():
        try:
            flags, overrides = _arguments(sys.argv[1:] if argv is None else argv, schema)
            with _near_keys(schema):
                if not _run_alone(primary, main, flags, overrides):
                    with _as_command_line(flags, overrides):
                        hydra.main(f"pkg://{_CONFIGS}", primary, version_base="1.3")(main)()
            status = 0
        except (InputError, OSError, HydraException, OmegaConfBaseException, YAMLError) as error:
            print_error(error_message(error))
            status = 1
        except KeyboardInterrupt:
            print_error("Interrupted.")
            status = 130
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        failures = sweep.report()
        return status or int(failures > 0)


def _arguments(typed: Sequence[str], schema: type) -> tuple[dict[str, Any], list[str]]:
    """Hydra's flags, wherever they stood, and the overrides."""
    parser = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    for name, short in _VALUE_FLAGS.items():
        optional: Any = {"nargs": "?", "const": "all"} if name == "info" else {}
        parser.add_argument(f"--{name}", f"-{short}", dest=name, **optional)
    for name, short in _SWITCHES.items():
        parser.add_argument(f"--{name}", f"-{short}", dest=name, action="store_true")
    parsed, overrides = parser.parse_known_args(typed)
    flags = vars(parsed)
    if unknown := [word for word in overrides if word.startswith("-")]:
        of_agent = "\nIn a W&B sweep's command, write ${args_no_hyphens}." if re.match(r"--.+=", unknown[0]) else ""
        raise InputError(
            f"Unknown option {unknown[0]}. Settings are written KEY=VALUE, as in seed=1; see --help.{of_agent}"
        )
    if "shell-completion" in flags:
        return flags, overrides
    roots = [Path(root) for root in (*conf.__path__, flags.get("config-dir"), flags.get("config-path")) if root]
    groups = {folder.name for root in roots for folder in root.glob("*/")}
    modes = [f"--{name}" for name in ("run", "multirun", "cfg", "info") if name in flags]
    if modes[1:]:
        raise InputError(f"{' and '.join(modes)} exclude each other. Give one.")
    has_launcher = any(word.lstrip("+").startswith("launcher=") for word in overrides)
    if not modes and (has_launcher or "hydra.mode=MULTIRUN" in overrides):
        flags["multirun"] = True  # Hydra uses a launcher only for sweeps
    return flags, normalise(overrides, schema, groups, "multirun" in flags or "hydra.mode=MULTIRUN" in overrides)


def _run_alone(primary: str, main: Callable[[DictConfig], float], flags: dict[str, Any], overrides: list[str]) -> bool:
    """One run from one composition, where hydra.main takes two. False for whatever only hydra.main can do."""
    own_presets = os.path.abspath(flags.get("config-dir", "."))
    if flags.keys() - {"run", "config-dir"} or not os.path.isdir(own_presets):
        return False
    if "config-dir" in flags:
        overrides = [*overrides, f"hydra.searchpath=[{quoted(f'file://{own_presets}')}]"]
    script = Path(sys.argv[0]).stem if main.__module__ == "__main__" else main.__module__.rpartition(".")[2]
    with hydra.initialize_config_module(_CONFIGS, version_base="1.3", job_name=script):
        composed = hydra.compose(primary, overrides, return_hydra_config=True)
        if composed.hydra.mode == RunMode.MULTIRUN or list(composed.hydra.callbacks) != ["sweep"]:
            return False
        composed.hydra.mode = RunMode.RUN
        no_callbacks: Any = Callback()
        context = HydraContext(GlobalHydra.instance().config_loader(), no_callbacks)
        _ = run_job(main, composed, "hydra.run.dir", None, context).return_value  # raises what the job raised
    return True


@contextmanager
def _as_command_line(flags: dict[str, Any], overrides: list[str]) -> Iterator[None]:
    """Hydra reads sys.argv, and prints a traceback itself unless told to pass errors on."""
    environment = {"HYDRA_FULL_ERROR": os.environ.get("HYDRA_FULL_ERROR", "1")}
    # A launcher's new processes must find a Frostline that is not installed.
    if "multirun" in flags and ((root := Path(conf.__path__[0]).parent) / "frostline.py").is_file():
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    words = [f"--{name}" if value is True else f"--{name}={value}" for name, value in flags.items()]
    with env_override(environment), mock.patch.object(sys, "argv", [sys.argv[0], *words, *overrides]):
        yield


@contextmanager
def _near_keys(schema: type) -> Iterator[None]:
    """Where Hydra trips over an unknown key in a YAML file or a dict, say what was meant."""
    try:
        yield
    except HydraException as error:
        cause = error.__cause__ or error.__context__
        key = cause.full_key if isinstance(cause, ConfigKeyError | ConfigAttributeError) else None
        if key and not key.startswith("hydra"):
            with located(str(error).partition(": ")[0] if str(error).startswith("In '") else ""):
                check_key(schema, key)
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
