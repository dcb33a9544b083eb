"""The installed ``frostline`` command: each recipe's jobs, and each script of this folder."""

import ast
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from ..core.errors import did_you_mean
from ..recipes.common.cli.console import print_error
from ..recipes.common.entry import run_command
from .catalogue import find_recipes

#: Its function, and what it is for.
Command = tuple[Callable[[list[str]], int], str]
_PURPOSES = {
    "train": "Train or fine-tune a model",
    "average": "Average a run's checkpoints, and score the result",
    "evaluate": "Score a run, a checkpoint or a published model",
}


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    commands = _jobs() | _scripts()
    for name in (" ".join(words[:2]), " ".join(words[:1])):
        if name in commands:
            return commands[name][0](words[len(name.split()) :])
    listing = "\n".join(f"  {name:22}{purpose}" for name, (_, purpose) in commands.items() if purpose)
    if not words or words[-1] in ("-h", "--help"):
        print(f"Usage: frostline COMMAND [ARGUMENTS]\n\n{listing}\n\nEach command has its own --help.")
        return 0
    typed = " ".join(words[:2] if words[0] in _PURPOSES else words[:1])
    print_error(f"There is no command {typed!r}.{did_you_mean(typed, commands)}\n{listing}")
    return 2


def _jobs() -> dict[str, Command]:
    commands: dict[str, Command] = {}
    for name, recipe in find_recipes().items():
        for job in [*_PURPOSES, *([recipe.inference.name] if recipe.inference else [])]:
            commands[f"{job} {name}"] = partial(run_command, recipe, job), _PURPOSES.get(job, "")
        if use := recipe.inference:  # a job that only one task has needs no task's name
            commands[use.name] = partial(run_command, recipe, use.name), use.help.partition(".")[0]
    return commands


def _scripts() -> dict[str, Command]:
    """A script's docstring is its purpose, and then the command that starts it."""
    commands: dict[str, Command] = {}
    for file in sorted(Path(__file__).parent.glob("*.py")):
        purpose, is_script, _ = (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition(": python tools/")
        if is_script:
            commands[file.stem.replace("_", "-")] = partial(_run_script, file.stem), purpose
    return commands


def _run_script(name: str, argv: list[str]) -> int:
    return int(import_module(f".{name}", __package__).command(argv))
