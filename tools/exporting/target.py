"""The folder of an export. It changes only once the new export is whole and has passed its check."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core.errors import InputError
from ...core.storage import store
from ...core.storage.atomic import draft_of, sync
from ...core.storage.stored import Checkpoint
from ..flags import refuse_existing

CARD = "README.md"
#: In the card of every export.
MARK = "Exported by Frostline"


def check_target(out: Path, force: bool) -> None:
    """Only an earlier export may be replaced."""
    shutil.rmtree(_draft(out), ignore_errors=True)  # a killed export's
    refuse_existing(out, force)
    is_export = (out / CARD).is_file() and MARK.encode() in (out / CARD).read_bytes()
    if out.exists() and not is_export and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists, and is not an earlier export. Choose another --out.")
    store.check_outside(out)


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files go to ``out`` if the block ends well. The user's own files there stay."""
    draft = _draft(out)
    try:
        draft.mkdir(parents=True)
        yield draft
        for file in draft.iterdir():
            sync(file)
        if out.exists():
            _move_files(draft, out)
        else:
            draft.rename(out)
    except OSError as error:
        raise OSError(error.errno, f"Could not write {out}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft(out: Path) -> Path:
    # An existing folder may be a disk of its own, and no rename crosses disks.
    return draft_of(out / "export" if out.is_dir() else out)


def _move_files(draft: Path, out: Path) -> None:
    earlier = set(Checkpoint.open(out).files) if store.is_checkpoint(out) else set()
    names = {file.name for file in draft.iterdir()}
    for name in earlier - names:
        (out / name).unlink(missing_ok=True)
    for name in names:
        (draft / name).replace(out / name)
