"""Freezing, param groups, key maps, averaging, checkpoints and a training loop, all keyed by parameter name.

The names in ``__all__`` are the public API; docs/api.md describes them. They are imported on
first use, so that a command's ``--help`` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checkpoint import load_checkpoint, save_checkpoint
    from .errors import InputError
    from .evaluation import evaluate
    from .freezing import freeze
    from .groups import Group, build_optimizer
    from .loop import fit
    from .merging import merge
    from .options import FitOptions
    from .reader import read_weights
    from .recalibration import recalibrate_norms
    from .running_average import RunningAverage
    from .schedule import Schedule
    from .stages import FreezeRule, FreezeSchedule
    from .task import Shard, Task
    from .weights import accept_legacy_keys, load_weights

__all__ = [
    "FitOptions",
    "FreezeRule",
    "FreezeSchedule",
    "Group",
    "InputError",
    "RunningAverage",
    "Schedule",
    "Shard",
    "Task",
    "accept_legacy_keys",
    "build_optimizer",
    "evaluate",
    "fit",
    "freeze",
    "load_checkpoint",
    "load_weights",
    "merge",
    "read_weights",
    "recalibrate_norms",
    "save_checkpoint",
]

_HOMES = {
    "checkpoint": ["load_checkpoint", "save_checkpoint"],
    "errors": ["InputError"],
    "evaluation": ["evaluate"],
    "freezing": ["freeze"],
    "groups": ["Group", "build_optimizer"],
    "loop": ["fit"],
    "merging": ["merge"],
    "options": ["FitOptions"],
    "reader": ["read_weights"],
    "recalibration": ["recalibrate_norms"],
    "running_average": ["RunningAverage"],
    "schedule": ["Schedule"],
    "stages": ["FreezeRule", "FreezeSchedule"],
    "task": ["Shard", "Task"],
    "weights": ["accept_legacy_keys", "load_weights"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
