"""Cut a finished run down to its result: python tools/prune.py RUN"""

import argparse
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.errors import InputError
from frostline.core.storage import store
from frostline.tools.flags import run_tool


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Delete a finished run's other checkpoints and its optimizer state. Its result, scores and "
        "predictions stay. It can no longer be averaged, or resumed exactly."
    )
    parser.add_argument("run", type=Path, metavar="RUN")
    return run_tool(_prune, parser.parse_args(argv))


def _prune(flags: argparse.Namespace) -> None:
    from frostline.core.storage.retention import without_training_state
    from frostline.core.storage.stored import Checkpoint
    from frostline.core.storage.writing import remove_checkpoint
    from frostline.recipes.common.run.folder import RunFolder

    run = RunFolder(store.expanded(flags.run).resolve())
    if not (run.read_results() and store.list_checkpoints(run.checkpoints)):
        raise InputError(f"{flags.run} is no finished run, so it has no result to keep. Nothing was deleted.")
    with run.locked():
        before = _bytes_in(run.path)
        # The last checkpoint is what says that the run is over.
        kept = {store.find_final(run.path) or run.last_checkpoint(), run.last_checkpoint()}
        for folder in kept:
            Checkpoint.open(folder).verify()
        for folder in store.list_checkpoints(run.checkpoints):
            if folder not in kept:
                remove_checkpoint(folder)
        for folder in kept:
            without_training_state(Checkpoint.open(folder))
    print(f"{flags.run} took {before / 1e6:.0f} MB, and now takes {_bytes_in(run.path) / 1e6:.0f} MB.")


def _bytes_in(folder: Path) -> int:
    statuses = [file.stat() for file in folder.rglob("*") if file.is_file()]
    return sum({status.st_ino: status.st_size for status in statuses}.values())


if __name__ == "__main__":
    sys.exit(command())
