"""Which of a run's checkpoints stay."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import store
from .errors import InputError
from .packing import unpack
from .store_write import remove_checkpoint


def saved_state(stored: store.Stored) -> dict[str, Any]:
    """The ``state`` that a checkpoint was saved with."""
    state: dict[str, Any] = unpack(stored.meta["state"], lambda key: stored.tensors(store.STATE)[key])
    return state


def prune(parent: Path, keep_last: int, keep_best: int, metric: str, higher_is_better: bool) -> None:
    """Remove all but the newest and the best. One that cannot be read is left for its owner to judge."""
    scores: dict[Path, float] = {}
    for folder in store.list_checkpoints(parent):
        with suppress(InputError):
            scores[folder] = saved_state(store.Stored(folder)).get("scores", {}).get(metric, math.nan)
    newest_first = list(scores)[::-1]
    scored = [folder for folder in newest_first if not math.isnan(scores[folder])]
    best = sorted(scored, key=scores.__getitem__, reverse=higher_is_better)[:keep_best]
    for folder in newest_first[keep_last:]:
        if folder not in best:
            remove_checkpoint(folder)
