"""From a command line to ``hydra.main``, with one clear message for whatever is wrong with it."""

import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.utils import env_override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from ...core.errors import InputError, did_you_mean, located
from .cli import presets
from .cli.console import explain, our_messages_only, print_error
from .cli.keys import check_key, describe
from .cli.overrides import for_hydra, spell_hint

_ARGPARSE_ERROR = 2


def launch(
    primary: str,
    schema: type,
    main: Callable[[DictConfig], float],
    argv: Sequence[str] | None = None,
    conclude: Callable[[], bool] = lambda: False,
) -> int:
    """Run ``main`` under Hydra with that primary config. Returns the exit status.

    ``conclude`` follows the last job, however that ends, and tells whether any has failed.
    """
    store = ConfigStore.instance()
    store.store(f"{primary}_schema", schema)
    OmegaConf.register_new_resolver("frostline.presets", presets.listing, replace=True)
    with our_messages_only():
        try:
            try:
                with _command_line(for_hydra(sys.argv[1:] if argv is None else argv, schema)), _input_errors(schema):
                    hydra.main("pkg://frostline.conf", primary, version_base="1.3")(main)()
            finally:
                status = int(conclude())
        except (InputError, OSError, HydraException, OmegaConfBaseException, YAMLError) as error:
            print_error(error_message(error))
            status = 1
        except KeyboardInterrupt:
            print_error("Interrupted.")
            status = 130
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        finally:
            store.store(f"{primary}_schema", {})  # Hydra copies the whole store whenever it composes
        if status == _ARGPARSE_ERROR:
            print("Settings are written KEY=VALUE; in a W&B sweep's command, ${args_no_hyphens}.", file=sys.stderr)
            status = 1
        return status


@contextmanager
def _command_line(arguments: list[str]) -> Iterator[None]:
    """Hydra reads sys.argv, and prints a traceback itself unless told to pass errors on."""
    environment = {"HYDRA_FULL_ERROR": os.environ.get("HYDRA_FULL_ERROR", "1")}
    checkout = presets.SHIPPED.parent
    if (checkout / "frostline.py").is_file():  # a launcher's processes must find a Frostline that is not installed
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    original = sys.argv
    sys.argv = [original[0], *arguments]
    try:
        with env_override(environment):
            yield
    finally:
        sys.argv = original


@contextmanager
def _input_errors(schema: type) -> Iterator[None]:
    """Make an InputError of an unknown key in a YAML file, and of flags that Hydra refuses."""
    try:
        yield
    except HydraException as error:
        cause = error.__cause__ or error.__context__
        key = cause.full_key if isinstance(cause, ConfigKeyError | ConfigAttributeError) else None
        if key and not key.startswith("hydra"):
            with located(str(error).partition(": ")[0] if str(error).startswith("In '") else ""):
                check_key(schema, key)
        raise
    except ValueError as error:
        if traceback.extract_tb(error.__traceback__)[-1].filename.startswith(hydra.__path__[0]):
            raise InputError(str(error)) from None
        raise


def error_message(error: BaseException) -> str:
    if isinstance(error, MissingConfigException) and (message := _missing_preset(error)):
        return message
    if isinstance(error, OmegaConfBaseException):
        return describe(error)
    if isinstance(error, HydraException):
        # Without Hydra's dump of internals, its advice to add a "+", and the "++" that for_hydra added.
        text = re.split(r"\n\s*(?:Config search path:|full_key:|To append to your config)", str(error))[0]
        cause = describe(error.__cause__) if isinstance(error.__cause__, OmegaConfBaseException) else ""
        return f"{text.replace('++', '')}\n{cause}".strip()
    return explain(error, spell_hint)


def _missing_preset(error: MissingConfigException) -> str | None:
    group, _, name = (error.missing_cfg_file or "").partition("/")
    if plugin := re.match(r"hydra/launcher/(joblib|submitit)", f"{group}/{name}"):
        return f"This launcher needs a plugin: pip install 'hydra-core<1.4' hydra-{plugin[1]}-launcher"
    if not name or not (shipped := presets.files(presets.SHIPPED).get(group)):
        return None
    known = sorted({*shipped, *(error.options or [] if "/" not in name else [])})
    hint = "\nFor a selector of your own, use freeze.patterns=[...]." if group == "freeze" else ""
    return f"{group} has no preset {name!r}.{did_you_mean(name, known)}\nPresets: {', '.join(known)}.{hint}"
