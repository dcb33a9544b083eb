"""Which tensors are frozen, and whether they have stayed as they were."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..errors import InputError, some
from ..names import Names, is_dense, join

# Attributes of modules, so that they follow them through deepcopy and .to().
HOLDS = "_frostline_holds"
#: On the model that ``freeze`` was given: a Counter of the names that it froze. It outlasts a replaced layer.
FROZEN_NAMES = "_frostline_frozen_names"
_INTEGERS = {1: torch.int8, 2: torch.int16}


@dataclass
class Hold:
    """How many ``freeze`` calls hold a tensor, and whether it trained before the first."""

    trained: bool
    count: int = 0
    #: The tensor's type and checksum when it was first looked at.
    seen: tuple[torch.dtype, int] | None = None
    #: A running average keeps no copy of a held tensor. It asks for one here, to be made when the hold ends.
    wants_last_value: bool = False
    last_value: Tensor | None = None

    def release(self, tensor: Tensor | None) -> None:
        """``tensor`` is None if it has been taken out of its module."""
        if tensor is not None and self.wants_last_value:
            self.last_value = tensor.detach().to("cpu", copy=True)
        if tensor is not None and self.trained:
            tensor.requires_grad_(True)


def holds_of(module: nn.Module) -> dict[str, Hold]:
    holds: dict[str, Hold] = vars(module).get(HOLDS, {})
    return holds


def frozen_names(index: Names) -> set[str]:
    """What cannot change now, whether ``freeze`` or the model itself fixed it."""
    fixed = [name for name, parameter in index.parameters.items() if not parameter.requires_grad]
    buffers = [name for name in frozen_by_user(index) if index.aliases[name][0] not in index.parameters]
    return index.with_aliases([*fixed, *buffers])


def frozen_by_user(index: Names) -> set[str]:
    """What ``freeze`` holds."""
    return set(_holds(index))


def check_still_frozen(model: nn.Module) -> None:
    """Refuse a model whose frozen layers were replaced, removed or switched back on."""
    index = Names(model)
    held = {join(path, local) for path, module in index.modules.items() for local in holds_of(module)}
    frozen = held - index.with_aliases(name for name, p in index.parameters.items() if p.requires_grad)
    asked = (join(path, name) for path, m in index.modules.items() for name in vars(m).get(FROZEN_NAMES, ()))
    if lost := [name for name in asked if name not in frozen]:
        raise InputError(
            f"No longer frozen: {some(lost)}. The model was edited after it was frozen. "
            "Edit it first, or call undo() on the result of freeze, edit, and freeze again."
        )


def moved_names(index: Names) -> list[str]:
    """The frozen tensors that differ from what they were at the first call."""
    holds = {name: hold for name, hold in _holds(index).items() if name in index.stored}
    tensors = {name: tensor for name in holds if is_dense(tensor := getattr(*index.owner(name)))}
    moved = []
    for name, checksum in _checksums(tensors).items():
        hold, dtype = holds[name], tensors[name].dtype
        if hold.seen is None or hold.seen[0] != dtype:
            hold.seen = dtype, checksum
        elif hold.seen[1] != checksum:
            moved.append(name)
    return moved


def accept_changes(index: Names, names: Iterable[str]) -> None:
    """For tensors that were written on purpose, as by a load."""
    for name in index.with_aliases(names):
        module, local = index.owner(name)
        if hold := holds_of(module).get(local):
            hold.seen = None


def _holds(index: Names) -> dict[str, Hold]:
    found = {join(path, local): hold for path, m in index.modules.items() for local, hold in holds_of(m).items()}
    return {name: hold for name, hold in found.items() if name in index.tensors}


def _checksums(tensors: dict[str, Tensor]) -> dict[str, int]:
    """The sum of each one's bits, taken on its own device, and read from there in one wait."""
    found: dict[str, int] = {}
    for device in dict.fromkeys(tensor.device for tensor in tensors.values()):
        names = [name for name, tensor in tensors.items() if tensor.device == device]
        sums = torch.stack([_bits(tensors[name]).sum(dtype=torch.int32) for name in names])
        found |= zip(names, sums.tolist(), strict=True)
    return found


def _bits(tensor: Tensor) -> Tensor:
    integers = _INTEGERS.get(tensor.element_size(), torch.int32)
    return tensor.detach().resolve_conj().reshape(-1).contiguous().view(integers)
