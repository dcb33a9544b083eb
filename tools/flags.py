"""What the tools share: the key-map flags, and errors without a traceback."""

import argparse
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from .. import conf
from ..core.errors import Hint, InputError, require_choice
from ..recipes.common.cli.console import explain, our_messages_only, print_error

WEIGHT_FILES = "a run, a checkpoint, a Hugging Face folder, or a .safetensors, .pt, .ckpt or .bin file"


def refuse_existing(out: Path, force: bool) -> None:
    if not force and out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists. Choose another --out, or pass --force.")


def add_keymap_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rename", action="extend", nargs="+", default=[], metavar="OLD=NEW", help="rewrite these segments of each key"
    )
    parser.add_argument("--keymap", metavar="PRESET", help="the rules of a preset in conf/keymap/")


def renames(flags: argparse.Namespace) -> dict[str, str]:
    rules: dict[str, str] = {}
    for rule in flags.rename:
        old, equals, new = rule.partition("=")
        if not equals or rules.setdefault(old, new) != new:
            raise InputError(f"--rename takes OLD=NEW, once for each OLD; not {rule!r}.")
    if flags.keymap is None:
        return rules
    from omegaconf import OmegaConf

    presets = {file.stem: file for file in sorted(Path(conf.__path__[0], "keymap").glob("*.yaml"))}
    require_choice("--keymap", flags.keymap, presets)
    return {rule.old: rule.new for rule in OmegaConf.load(presets[flags.keymap]).preset} | rules


def run_tool(action: Callable[[argparse.Namespace], None], flags: argparse.Namespace) -> int:
    try:
        with our_messages_only():
            action(flags)
    except BrokenPipeError:
        return 1
    except (InputError, OSError) as error:
        print_error(explain(error, _spell))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _spell(fix: Hint) -> str:
    items = [f"{old}={new}" for old, new in fix.value.items()] if isinstance(fix.value, Mapping) else fix.value
    return shlex.join([f"--{fix.argument}", *(items if isinstance(items, list) else [str(items)])])
