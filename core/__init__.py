"""Freezing, param groups, key maps, checkpoints and a training loop, all keyed by parameter name.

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
    from .options import FitOptions
    from .reader import read_weights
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
    "read_weights",
    "save_checkpoint",
]

_HOMES = {
    "checkpoint": ["load_checkpoint", "save_checkpoint"],
    "errors": ["InputError"],
    "evaluation": ["evaluate"],
    "freezing": ["freeze"],
    "groups": ["Group", "build_optimizer"],
    "loop": ["fit"],
    "options": ["FitOptions"],
    "reader": ["read_weights"],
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
