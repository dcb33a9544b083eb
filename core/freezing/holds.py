"""Which tensors are frozen, and the check that they stay as they are."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..errors import some
from ..names import Names, is_dense, join

log = logging.getLogger(__name__)

# An attribute of the module, so that it follows it through deepcopy and .to().
HOLDS = "_frostline_holds"
_INTEGERS = {1: torch.int8, 2: torch.int16}


@dataclass
class Hold:
    """How many ``freeze`` calls hold a tensor, and whether it trained before the first."""

    trained: bool
    count: int = 0
    #: The tensor's type and checksum when it was last looked at.
    seen: tuple[torch.dtype, int] | None = None
    has_moved: bool = False


def holds_of(module: nn.Module) -> dict[str, Hold]:
    holds: dict[str, Hold] = vars(module).get(HOLDS, {})
    return holds


def frozen_names(index: Names) -> set[str]:
    """What cannot change now, whether ``freeze`` or the model itself fixed it."""
    fixed = [name for name, parameter in index.parameters.items() if not parameter.requires_grad]
    buffers = [name for name in held_names(index) if index.aliases[name][0] not in index.parameters]
    return index.with_aliases([*fixed, *buffers])


def held_names(index: Names) -> set[str]:
    """What ``freeze`` holds."""
    return set(_holds(index))


def check_unchanged(index: Names) -> None:
    """Warn, once, of each frozen tensor that differs from what it was at the last call."""
    moved = []
    for name, hold in _holds(index).items():
        tensor = getattr(*index.owner(name))
        if name in index.stored and is_dense(tensor) and not hold.has_moved:
            before = hold.seen
            hold.seen = tensor.dtype, _checksum(tensor)
            if before is not None and before[0] == tensor.dtype and before != hold.seen:
                hold.has_moved = True
                moved.append(name)
    if moved:
        log.warning(
            "Frozen, and yet changed: %s. Something writes to these, such as their module's forward or a hook. "
            "Switch that off, or leave them unfrozen.",
            some(moved),
        )


def accept_changes(index: Names, names: Iterable[str]) -> None:
    """For tensors that were written on purpose, as by a load."""
    for name in index.with_aliases(names):
        module, local = index.owner(name)
        if hold := holds_of(module).get(local):
            hold.seen = None


def _holds(index: Names) -> dict[str, Hold]:
    found = {join(path, local): hold for path, m in index.modules.items() for local, hold in holds_of(m).items()}
    return {name: hold for name, hold in found.items() if name in index.tensors}


def _checksum(tensor: Tensor) -> int:
    """The sum of its bits, taken on its own device."""
    integers = _INTEGERS.get(tensor.element_size(), torch.int32)
    bits = tensor.detach().resolve_conj().reshape(-1).contiguous().view(integers)
    return int(bits.sum(dtype=torch.int32))
