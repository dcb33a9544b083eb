"""Freezing, param groups, key maps, averaging, checkpoints and a training loop, all keyed by parameter name.

The names in ``__all__`` are the public API; docs/api.md describes them. They are imported on
first use, so that a command's ``--help`` does not wait for torch.
"""

import ast
from importlib import import_module
from pathlib import Path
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
    from .training.task import Shard as Shard, Task as Task

# Only a type checker carries out the imports above. Here they say where each name lives.
_STATEMENTS = [node for node in ast.walk(ast.parse(Path(__file__).read_bytes())) if isinstance(node, ast.ImportFrom)]
_HOMES = {alias.name: node.module for node in _STATEMENTS if node.level for alias in node.names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
