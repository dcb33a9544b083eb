"""The installed ``frostline`` command."""

import sys
from importlib import import_module

from ..core.errors import did_you_mean
from ..recipes.common.cli.console import print_error

_COMMANDS = {
    "train asr": ("..recipes.asr.train", "fine-tune a speech recogniser, as in: frostline train asr +freeze=encoder"),
    "average asr": ("..recipes.asr.average", "average a run's checkpoints and score them: run=RUN merge=last"),
    "evaluate asr": (
        "..recipes.asr.evaluate",
        "score a run, a checkpoint or a published model: run=RUN data.test=PATH",
    ),
    "transcribe": ("..recipes.asr.transcribe", "transcribe recordings: run=RUN audio=FILE_OR_FOLDER"),
    "train translation": ("..recipes.translation.train", "train or fine-tune a translation model"),
    "average translation": ("..recipes.translation.average", "average its checkpoints and score them"),
    "evaluate translation": ("..recipes.translation.evaluate", "score a run, a checkpoint or a published model"),
    "translate": ("..recipes.translation.translate", "translate a file: run=RUN input=FILE"),
    "check-data": (".check_data", "describe a corpus and list its bad rows"),
    "export": (".export", "write a trained model for transformers, or for another machine"),
    "benchmark": (".benchmark", "time Frostline against the usual tools"),
    "report": (".report", "write one HTML page about a run or a sweep"),
    "average-checkpoints": (".average_checkpoints", "average any weight files"),
    "train-tokenizer": (".train_tokenizer", "train a tokenizer on text files or manifests"),
    "make-fsdd-manifests": (".make_fsdd_manifests", "write manifests for the Free Spoken Digit Dataset"),
    "inspect-checkpoint": (".inspect_checkpoint", "show what a weight file holds, or how far it moved from another"),
    "convert-checkpoint": (".convert_checkpoint", "write any weight file as clean safetensors, under mapped names"),
}


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words[:2] in (["transcribe", "asr"], ["translate", "translation"]):  # as the other commands are written
        words = [words[0], *words[2:]]
    for name, (module, _) in _COMMANDS.items():
        if words[: len(name.split())] == name.split():
            return int(import_module(module, __package__).command(words[len(name.split()) :]))
    listing = "\n".join(f"  {name:22}{purpose}" for name, (_, purpose) in _COMMANDS.items())
    if not words or words[-1] in ("-h", "--help"):
        print(f"Usage: frostline COMMAND [ARGUMENTS]\n\n{listing}\n\nEach command has its own --help.")
        return 0
    typed = " ".join(words[:2] if words[0] in ("train", "average", "evaluate") else words[:1])
    print_error(f"There is no command {typed!r}.{did_you_mean(typed, _COMMANDS)}\n{listing}")
    return 2
