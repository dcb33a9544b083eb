"""Where a run's adapters go, and how its model is spread over the ranks."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from ....core import FreezeSchedule, InputError, add_lora
from ....core.errors import located
from ....core.freezing.holds import frozen_by_user
from ....core.freezing.lora import can_adapt, linear_layers
from ....core.names import Names, join
from ....core.training.ranks import current_shard
from ....core.training.sharding import ShardingPlan
from ..config import settings
from ..schema import Config
from ..task import Task

log = logging.getLogger(__name__)


def always_frozen(freezing: FreezeSchedule) -> set[str]:
    first, *later = freezing.stages.values()
    return set(first).intersection(*later)


def never_trained(model: nn.Module, freezing: FreezeSchedule) -> set[str]:
    """The parameters that no stage trains. ``freezing`` has been applied."""
    staged = {name for stage in freezing.stages.values() for name in stage} - always_frozen(freezing)
    return {name for name, parameter in Names(model).parameters.items() if not parameter.requires_grad} - staged


def add_adapters(config: Config, task: Task, start: Mapping[str, Any] | None, stored: Collection[str]) -> set[str]:
    """Returns the names that they freeze. On a resume, ``start`` is its origin.json and ``stored`` its tensors."""
    if config.adapter.name != "lora":
        return set()
    index = Names(task.model)
    frozen = always_frozen(settings.freezing(config.freeze, task.model))
    # What starts random, wholly or in some rows, trains whole.
    start = start or {"new": task.network.new_layers, "grown": task.network.grown_layers}
    random = [*start.get("new", []), *start.get("grown", []), *settings.selectors(config.keymap.skip)]
    whole = {name for selector in random for name in index.tree.find(selector)}
    with located("adapter.match"):
        match = settings.selectors(config.adapter.match)
        layers = linear_layers(index, match) if match else _attention_projections(index)
        layers = [path for path in layers if join(path, "weight") not in whole]
        if all(join(path, "weight") in frozen for path in layers):
            raise InputError("No layer is left to adapt. Name linear layers that are not frozen, or freeze less.")
        # An adapter that the run has trained stays one while its layer is frozen.
        layers = [path for path in layers if join(path, "weight") not in frozen or join(path, "lora_A") in stored]
        add_lora(task.model, layers, config.adapter.rank, config.adapter.alpha, keep=sorted(whole))
    return frozen_by_user(Names(task.model))


def sharding_plan(config: Config, task: Task, freezing: FreezeSchedule) -> ShardingPlan | None:
    if not config.trainer.shard:
        return None
    if current_shard().size == 1:
        log.warning("trainer.shard has no effect in one process. Start several with torchrun.")
        return None
    if task.network.why_unshardable:
        raise InputError(f"trainer.shard needs all ranks to run the same layers, and {task.network.why_unshardable}")
    parameters = Names(task.model).parameters
    settled = {parameters[name] for name in never_trained(task.model, freezing)}
    # Ranks differ in what they find in the cache, so what it stands for cannot be sharded.
    return ShardingPlan(task.network.layers, task.network.prefix.settle(settled) if task.network.prefix else [])


def _attention_projections(index: Names) -> list[str]:
    within = tuple(f"{path}." for path, module in index.modules.items() if "Attention" in type(module).__name__)
    return [path for path, module in index.modules.items() if can_adapt(module) and path.startswith(within)]
