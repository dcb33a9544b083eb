"""Where a run's checkpoints and metrics go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ..errors import InputError, some
from ..names import Names
from ..storage import store
from ..storage.retention import best_first
from .options import Progress
from .ranks import on_rank_zero


@dataclass(frozen=True)
class Outputs:
    #: Where checkpoints go, each with ``files``.
    parent: Path | None
    files: Mapping[str, bytes]
    log: Callable[[dict[str, float]], None] | None
    #: Is told how many batches of a validation are done.
    validating: Callable[[int], None] | None = None


def check_finite(model: nn.Module) -> None:
    if broken := [name for name, p in Names(model).parameters.items() if p.requires_grad and not p.isfinite().all()]:
        fault = f"{some(broken)} hold values that are not finite, so nothing was saved."
        raise InputError(f"{fault} Lower the learning rate.")


def best_checkpoint(parent: Path | None, progress: Progress, higher_is_better: bool) -> Path | None:
    """The checkpoint that is best on valid, unless that is the last."""
    if parent is None:
        return None
    ranked = [store.step_folder(parent, step) for step in best_first(progress.saved, higher_is_better)]
    best = on_rank_zero(lambda: next(filter(Path.is_dir, ranked), None))
    return None if best == store.step_folder(parent, progress.step) else best
