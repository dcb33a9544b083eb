"""Write a model for use elsewhere: python tools/export.py RUN --out FOLDER"""

import argparse
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.errors import InputError, located, require_int
from frostline.core.storage import store
from frostline.core.storage.store import expanded
from frostline.tools.flags import refuse_existing, run_tool


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Write a folder with all that it takes to run a trained model.")
    parser.add_argument("run", type=Path, metavar="RUN", help="a run, a checkpoint or an average")
    parser.add_argument("--out", required=True, type=Path, metavar="FOLDER")
    parser.add_argument(
        "--format",
        choices=["transformers", "frostline", "ctranslate2", "peft"],
        help="default: transformers for hub models; frostline for our own models. "
        "ctranslate2 is for faster-whisper, and peft is an adapter alone",
    )
    parser.add_argument(
        "--data", type=Path, metavar="PATH", help="check a Whisper on this corpus, not on the run's own"
    )
    parser.add_argument("--clips", type=int, default=200, metavar="N", help="check it on at most N; 0 for none")
    parser.add_argument("--force", action="store_true", help="replace an earlier export")
    return run_tool(_export, parser.parse_args(argv))


def _export(flags: argparse.Namespace) -> None:
    from frostline.recipes.common.config.ownership import trusted_part
    from frostline.recipes.common.config.saved import CONFIG, JOB_KEYS, Inherited
    from frostline.recipes.common.config.values import to_config
    from frostline.tools.catalogue import find_recipes

    require_int("--clips", flags.clips, 0)
    source = expanded(flags.run).resolve()
    out = expanded(flags.out).resolve()
    if (checkpoint := store.find_final(source)) is None:
        fault = "is a sweep. Name one of its jobs" if (source / "multirun.yaml").exists() else "is no run or checkpoint"
        raise InputError(f"{flags.run} {fault if source.exists() else 'does not exist'}.")
    if (saved := Inherited.open(checkpoint)) is None:
        raise InputError(f"{checkpoint} was not saved by a recipe. tools/convert_checkpoint.py writes its weights.")
    refuse_existing(out, flags.force)
    if (recipe := find_recipes().get(saved.recipe or "")) is None:
        raise InputError(f"{checkpoint} is of a task that no recipe.py declares. docs/add-a-task.md shows one.")
    with located(str(checkpoint)):
        stored = trusted_part(saved.checkpoint.file(CONFIG))
        config = to_config(recipe.schema, {key: value for key, value in stored.items() if key not in JOB_KEYS})
    from frostline.tools.exporting import ctranslate
    from frostline.tools.exporting.steps import Request, check_target, export

    if flags.format == "ctranslate2":
        ctranslate.require_packages()
    check_target(out)
    export(recipe, config, checkpoint, out, Request(flags.format, flags.data and expanded(flags.data), flags.clips))
    print(f"Exported to {flags.out}")


if __name__ == "__main__":
    sys.exit(command())
