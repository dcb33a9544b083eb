"""The installed ``frostline`` command, and the same commands for a task of your own."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module

from ..core.errors import InputError, did_you_mean
from ..recipes.asr.labelling import recipe as labelling
from ..recipes.common.cli.console import print_error
from ..recipes.common.entry import run_command
from ..recipes.common.recipe import Recipe
from .catalogue import RECIPES

#: Its function, and what it is for. One without a purpose is not listed.
Command = tuple[Callable[[list[str]], int], str]
_JOBS = {
    "train": "Train or fine-tune a model",
    "average": "Average a run's checkpoints, and score the result",
    "evaluate": "Score a run, a checkpoint or a published model",
}
#: The scripts of this folder.
_TOOLS = {
    "average_checkpoints": "Average weight files",
    "check_data": "Check a corpus before training on it",
    "compare": "Tell whether one run really beats another",
    "convert_checkpoint": "Write any weight file as safetensors",
    "export": "Write a model for use elsewhere",
    "inspect_checkpoint": "Show what a weight file holds",
    "make_fsdd_manifests": "Manifests for the Free Spoken Digit Dataset",
    "prune": "Cut a finished run down to its result",
    "report": "One HTML page about a run or a sweep",
    "train_tokenizer": "Train a tokenizer",
}


def main(argv: list[str] | None = None) -> int:
    commands: dict[str, Command] = {}
    for name, recipe in RECIPES.items():
        jobs = _jobs(recipe)
        commands |= {f"{job} {name}": (call, _JOBS.get(job, "")) for job, (call, _) in jobs.items()}
        commands |= {job: command for job, command in jobs.items() if job not in _JOBS}  # only this task has it
    commands["label"] = labelling.command, labelling.HELP.partition(".")[0]
    return _dispatch("frostline", commands | _tools(), argv)


def run(recipe: Recipe, argv: list[str] | None = None) -> int:
    """The command line of a task of your own: its jobs, and the tools. Returns the exit status."""
    if RECIPES.setdefault(recipe.name, recipe) is not recipe:
        raise InputError(f"There is a task named {recipe.name!r} already. Choose another name.")
    return _dispatch(f"python {sys.argv[0]}", _jobs(recipe) | _tools(), argv)


def _dispatch(program: str, commands: Mapping[str, Command], argv: list[str] | None) -> int:
    words = sys.argv[1:] if argv is None else argv
    for name in (" ".join(words[:2]), " ".join(words[:1])):
        if name in commands:
            return commands[name][0](words[len(name.split()) :])
    listing = "\n".join(f"  {name:26}{purpose}" for name, (_, purpose) in commands.items() if purpose)
    if not words or words[-1] in ("-h", "--help"):
        print(f"Usage: {program} COMMAND [ARGUMENTS]\n\n{listing}\n\nEach command has its own --help.")
        return 0
    typed = " ".join(words[:2] if words[0] in _JOBS else words[:1])
    print_error(f"There is no command {typed!r}.{did_you_mean(typed, commands)}\n{listing}")
    return 2


def _jobs(recipe: Recipe) -> dict[str, Command]:
    use = recipe.inference
    purposes = _JOBS | ({use.name: use.help.partition(".")[0]} if use else {})
    return {job: (partial(run_command, recipe, job), purpose) for job, purpose in purposes.items()}


def _tools() -> dict[str, Command]:
    return {name.replace("_", "-"): (partial(_run_tool, name), purpose) for name, purpose in _TOOLS.items()}


def _run_tool(name: str, argv: list[str]) -> int:
    return int(import_module(f".{name}", __package__).command(argv))
