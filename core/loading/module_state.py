"""What modules put into a state_dict besides their parameters and buffers."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, some
from ..names import Names, is_dense
from ..storage.packing import pack

log = logging.getLogger(__name__)


def module_state(index: Names) -> dict[str, Any]:
    added = index.added_state()
    if unfit := [key for key, value in added.items() if not _can_be_stored(value)]:
        log.warning("Not saved, since a checkpoint holds only dense tensors and plain values: %s", some(unfit))
    extra = {key: module.get_extra_state() for key, module in index.stateful().items()}
    return extra | {key: value for key, value in added.items() if key not in unfit}


def restore_added_state(index: Names, saved: Mapping[str, Any], skipped: Collection[str]) -> None:
    """Through each module's own loading code. ``skipped`` are the paths of modules to leave as they are."""
    modules = {path: module for path, module in index.self_saving().items() if path not in skipped}
    prefixes = {path: f"{path}." if path else "" for path in modules}
    wanted = {key: value for key, value in saved.items() if key.rpartition(".")[0] not in skipped}
    for path, prefix in prefixes.items():
        if own := {key.removeprefix(prefix): value for key, value in wanted.items() if key.startswith(prefix)}:
            modules[path].load_state_dict(modules[path].state_dict() | own, strict=False)
    # A module with no loading code gives out the tensor itself.
    for key, live in index.added_state().items():
        value = wanted.get(key)
        if isinstance(live, Tensor) and isinstance(value, Tensor) and is_dense(live) and live.shape == value.shape:
            live.detach().copy_(value)
    now = {key: value for key, value in index.added_state().items() if key.rpartition(".")[0] not in skipped}
    if lost := [key for key in now | wanted if not (key in now and key in wanted and _same(now[key], wanted[key]))]:
        log.warning("The source lacks this state, or its module did not take it back: %s", some(lost))


def _can_be_stored(value: object) -> bool:
    tensors: dict[str, Tensor] = {}
    try:
        pack(value, "", tensors)
    except InputError:
        return False
    return all(map(is_dense, tensors.values()))


def _same(one: object, other: object) -> bool:
    ones: dict[str, Tensor] = {}
    others: dict[str, Tensor] = {}
    if not (_can_be_stored(one) and _can_be_stored(other)) or pack(one, "", ones) != pack(other, "", others):
        return False
    return all(torch.equal(tensor.cpu(), others[key].cpu()) for key, tensor in ones.items())
