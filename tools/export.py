"""Write a model for use elsewhere: python tools/export.py RUN --out FOLDER"""

import argparse
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.errors import InputError, located, require_int
from frostline.core.storage import store
from frostline.core.storage.store import expanded
from frostline.tools.flags import run_tool


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Write a folder with all that it takes to run a trained model.")
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="a run, a checkpoint, an average, or a sweep for its winner"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="FOLDER")
    parser.add_argument(
        "--format",
        choices=["transformers", "frostline", "ctranslate2", "ggml", "peft"],
        help="default: transformers for hub models; frostline for our own models. "
        "ctranslate2 is for faster-whisper, ggml is for whisper.cpp, and peft is an adapter alone",
    )
    parser.add_argument(
        "--dtype",
        choices=["float32", "float16", "bfloat16", "int8"],
        help="default: the type in which the starting model was published; float16 for ggml. int8 is for ctranslate2",
    )
    parser.add_argument("--data", type=Path, metavar="PATH", help="check it on this corpus, not on the run's own")
    parser.add_argument("--clips", type=int, default=32, metavar="N", help="check it on at most N examples; 0 for none")
    parser.add_argument("--force", action="store_true", help="replace an earlier export")
    return run_tool(_export, parser.parse_args(argv))


def _export(flags: argparse.Namespace) -> None:
    from frostline.recipes.common.config.saved import JOB_KEYS, SourceRun
    from frostline.recipes.common.config.values import to_config
    from frostline.recipes.common.run.ranking import winner_of
    from frostline.tools.catalogue import RECIPES
    from frostline.tools.exporting.target import check_target

    require_int("--clips", flags.clips, 0)
    if flags.dtype == "int8" and flags.format != "ctranslate2":
        raise InputError("--dtype int8 is for --format ctranslate2. Choose float16 for a small file.")
    if flags.dtype == "float32" and flags.format == "ggml":
        raise InputError("whisper.cpp aborts on a float32 model, as its convolutions need 16 bits. Leave --dtype out.")
    if (data := flags.data and expanded(flags.data).resolve()) and not data.exists():
        raise InputError(f"--data: {flags.data} does not exist.")
    source = winner_of(expanded(flags.run).resolve())
    out = expanded(flags.out).resolve()
    if (checkpoint := store.find_final(source)) is None:
        raise InputError(f"{source} {'is no run or checkpoint' if source.exists() else 'does not exist'}.")
    if (saved := SourceRun.open(checkpoint)) is None:
        raise InputError(f"{checkpoint} was not saved by a recipe. tools/convert_checkpoint.py writes its weights.")
    check_target(out, flags.force)
    if (recipe := RECIPES.get(saved.recipe or "")) is None:
        raise InputError(f"{checkpoint} is of the task {saved.recipe!r}. Give this command to that task's script.")
    with located(str(checkpoint)):
        config = to_config(recipe.schema, {key: value for key, value in saved.config.items() if key not in JOB_KEYS})
    from frostline.tools.exporting.formats import Source
    from frostline.tools.exporting.steps import Request, export

    export(Source(recipe, config, saved), out, Request(flags.format, flags.dtype, data, flags.clips))
    print(f"Exported to {flags.out}")


if __name__ == "__main__":
    sys.exit(command())
