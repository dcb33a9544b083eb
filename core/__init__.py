"""Freezing, param groups, key maps, averaging, checkpoints and a training loop, all keyed by parameter name.

The names in ``__all__`` are the public API; docs/api.md describes them. They are imported on
first use, so that a command's ``--help`` does not wait for torch. To read the core, start at training/loop.py.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .averaging.merging import merge as merge
    from .averaging.recalibration import recalibrate_norms as recalibrate_norms
    from .averaging.running_average import RunningAverage as RunningAverage
    from .checkpoint import load_checkpoint as load_checkpoint, save_checkpoint as save_checkpoint
    from .errors import InputError as InputError
    from .freezing.frozen import freeze as freeze
    from .freezing.lora import add_lora as add_lora
    from .freezing.stages import FreezeRule as FreezeRule, FreezeSchedule as FreezeSchedule
    from .loading.reader import read_weights as read_weights
    from .loading.weights import accept_legacy_keys as accept_legacy_keys, load_weights as load_weights
    from .optim.groups import Group as Group, build_optimizer as build_optimizer
    from .optim.schedule import Schedule as Schedule
    from .training.evaluation import evaluate as evaluate
    from .training.loop import fit as fit
    from .training.options import FitOptions as FitOptions
    from .training.start import FitPlan as FitPlan
    from .training.task import Shard as Shard, Task as Task

_MODULES = {
    "averaging.merging": ["merge"],
    "averaging.recalibration": ["recalibrate_norms"],
    "averaging.running_average": ["RunningAverage"],
    "checkpoint": ["load_checkpoint", "save_checkpoint"],
    "errors": ["InputError"],
    "freezing.frozen": ["freeze"],
    "freezing.lora": ["add_lora"],
    "freezing.stages": ["FreezeRule", "FreezeSchedule"],
    "loading.reader": ["read_weights"],
    "loading.weights": ["accept_legacy_keys", "load_weights"],
    "optim.groups": ["Group", "build_optimizer"],
    "optim.schedule": ["Schedule"],
    "training.evaluation": ["evaluate"],
    "training.loop": ["fit"],
    "training.options": ["FitOptions"],
    "training.start": ["FitPlan"],
    "training.task": ["Shard", "Task"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
