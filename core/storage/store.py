"""The names of a checkpoint's files, and finding checkpoints."""

import json
import os
import re
from pathlib import Path

from ..errors import InputError
from .atomic import displaced

PathLike = str | os.PathLike[str]
META = "meta.json"
WEIGHTS = "weights.safetensors"
FROZEN = "frozen.safetensors"
OPTIMIZER = "optimizer.safetensors"
PARKED = "parked.safetensors"
STATE = "state.safetensors"
AVERAGE = "average.safetensors"
RESERVED = frozenset({META, WEIGHTS, FROZEN, OPTIMIZER, PARKED, STATE, AVERAGE})
#: Side files that ``merge`` compares between its inputs.
TOKENIZER = "tokenizer.json"
ORIGIN = "origin.json"
#: In the average's file, the names of a window's finished block begin with this.
EARLIER = "earlier/"


def expanded(path: PathLike) -> Path:
    """Unlike Path.expanduser, this takes a name such as ~$notes.xlsx as it is."""
    return Path(os.path.expanduser(path))


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"Expected the path of a file or folder, not {path!r:.80}.")
    return expanded(path)


def step_folder(parent: Path, step: int) -> Path:
    return parent / f"step-{step:08d}"


def list_checkpoints(parent: Path) -> list[Path]:
    """The finished checkpoints in ``parent``, oldest first."""
    found = [path for path in parent.glob("step-*") if re.fullmatch(r"step-\d+", path.name) and path.is_dir()]
    return sorted(found, key=lambda path: int(path.name.removeprefix("step-")))


def is_checkpoint(folder: Path) -> bool:
    """True for a damaged one too. Another toolkit's folder may have a meta.json of its own."""
    if any((folder / name).is_file() for name in (FROZEN, STATE)):
        return True
    return (folder / META).is_file() and ((folder / WEIGHTS).is_file() or b'"checksum"' in (folder / META).read_bytes())


def check_outside(path: Path) -> None:
    if is_checkpoint(path.parent):
        raise InputError(f"The output {path} lies inside a checkpoint. Choose another.")


def find_checkpoint(path: Path) -> Path | None:
    """The checkpoint that ``path`` stands for: itself, or a run's newest. None if it is neither."""
    if not path.exists() and is_checkpoint(displaced(path)):
        return displaced(path)
    if is_checkpoint(path):
        return path
    saved = list_checkpoints(path / "checkpoints") or list_checkpoints(path)
    return saved[-1] if saved else None


def find_final(path: Path) -> Path | None:
    """As ``find_checkpoint``, but a finished run stands for its result, which may be an average or its best."""
    try:
        result = str(json.loads((path / "results.json").read_bytes())["checkpoint"])
    except (OSError, ValueError, KeyError, TypeError):
        result = ""
    is_best = re.fullmatch(r"checkpoints/step-\d+", result) and (path / result).is_dir()
    return path / result if is_best or result == "averaged" else find_checkpoint(path)
