"""Spreading a model, its optimizer and its running average over the ranks with FSDP2, and making them whole."""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..averaging.running_average import RunningAverage
from ..errors import InputError
from ..names import Names, local_part
from .ranks import copy_from_first, current_shard

#: Their update of one value depends on no other, so a rank can make it on its own part.
OPTIMIZERS = ("Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "SGD", "Adadelta")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")


@dataclass(frozen=True)
class ShardingPlan:
    """Each of ``layers`` is gathered while it runs, so all ranks must call them alike. ``whole`` stays unsharded."""

    layers: Sequence[nn.Module]
    whole: Collection[nn.Parameter]


class Sharding:
    """Every parameter has a plain twin, which holds no values except inside ``gathered``."""

    def __init__(
        self,
        root: nn.Module,
        model: nn.Module,
        layout: ShardingPlan,
        optimizer: Optimizer,
        average: RunningAverage | None,
        device: torch.device,
    ) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        self._optimizer = optimizer
        self._hooks = [(m, name, getattr(m, name).copy()) for m in root.modules() for name in _HOOKS]
        whole = set(layout.whole)
        owned = ((module, name, p) for module in root.modules() for name, p in module._parameters.items())
        self._slots = [(module, name, p) for module, name, p in owned if p is not None and p not in whole]
        copy_from_first([parameter.detach() for parameter in root.parameters()])
        mesh = init_device_mesh(device.type, (current_shard().size,))
        try:
            for unit in [*(layer for layer in layout.layers if not whole.issuperset(layer.parameters())), root]:
                fully_shard(unit, mesh=mesh, ignored_params=whole)
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"This model cannot be sharded: {error}") from None
        self._shards: dict[Tensor, Any] = {plain: module._parameters[name] for module, name, plain in self._slots}
        for group in optimizer.param_groups:
            group["params"] = [self._shards.get(plain, plain) for plain in group["params"]]
        for plain, shard in self._shards.items():
            if state := optimizer.state.pop(plain, None):
                optimizer.state[shard] = {key: _spread(value, shard) for key, value in state.items()}
            plain.data = plain.new_empty(0)
        self._average = average
        tensors = Names(model).tensors
        self._by_name: dict[str, Any] = {name: p for name, p in tensors.items() if hasattr(p, "placements")}
        if average:
            average.follow_sharding(self._own_part)

    @contextmanager
    def gathered(self, to_save: bool = False) -> Iterator[None]:
        """Inside, the model is a plain one. ``to_save`` gives it and the optimizer state to rank 0's CPU alone."""
        optimizer = self._optimizer
        groups, states = optimizer.param_groups, optimizer.state
        hooks = [(module, name, getattr(module, name)) for module, name, _ in self._hooks]
        self._gather(to_save)
        if to_save:
            twins = {shard: plain for plain, shard in self._shards.items()}
            members = [[twins.get(p, p) for p in group["params"]] for group in groups]
            optimizer.param_groups = [group | {"params": own} for group, own in zip(groups, members, strict=True)]
            optimizer.state = defaultdict(dict)
            for parameter in (p for group in groups for p in group["params"] if p in states):
                state = {key: _whole(value, to_save) for key, value in states[parameter].items()}
                optimizer.state[twins.get(parameter, parameter)] = state
        try:
            yield
        finally:
            optimizer.param_groups, optimizer.state = groups, states
            for module, name, own in hooks:
                setattr(module, name, own)
            for module, name, plain in self._slots:
                module._parameters[name] = self._shards[plain]
                plain.data = plain.new_empty(0)

    def whole_average(self) -> RunningAverage | None:
        """A copy to save, on rank 0's CPU alone. Call it inside ``gathered``."""
        if average := copy.copy(self._average):
            average.follow_sharding(lambda name, part: self._joined(name, part, to_save=True))
        return average

    def undo(self) -> None:
        """Leave the model whole for good. The running average waits in CPU memory."""
        self._optimizer.state.clear()
        self._gather()
        if self._average:
            self._average.follow_sharding(lambda name, part: self._joined(name, part, to_save=False).cpu())

    def _own_part(self, name: str, whole: Tensor) -> Tensor:
        if name not in self._by_name:
            return whole
        shard = self._by_name[name]
        return local_part(_spread(whole.to(shard.device), shard)).to(whole.device)

    def _joined(self, name: str, part: Tensor, to_save: bool) -> Tensor:
        from torch.distributed.tensor import DTensor

        if name not in self._by_name:
            return part
        shard = self._by_name[name]
        layout = {"shape": shard.shape, "stride": shard.stride()}
        spread = DTensor.from_local(part.to(shard.device), shard.device_mesh, shard.placements, **layout)
        whole: Tensor = _whole(spread, to_save)
        return whole

    def _gather(self, to_save: bool = False) -> None:
        for plain, shard in self._shards.items():
            plain.data = _whole(shard.detach(), to_save)
            plain.requires_grad_(shard.requires_grad)
        for module, name, plain in self._slots:
            module._parameters[name] = plain
        for module, name, plain_hooks in self._hooks:
            setattr(module, name, plain_hooks)


def _spread(value: Any, like: Any) -> Any:
    from torch.distributed.tensor import distribute_tensor

    if not (isinstance(value, Tensor) and value.shape == like.shape):
        return value
    return distribute_tensor(value, like.device_mesh, like.placements, src_data_rank=None).clone()


def _whole(value: Any, to_save: bool) -> Any:
    if not hasattr(value, "full_tensor"):
        return value
    whole = value.full_tensor()
    if to_save:
        return whole.cpu() if current_shard().rank == 0 else whole.new_empty(0)
    return whole
