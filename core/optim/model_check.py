"""The one check that a model trains, stays frozen and is saved as its user has asked."""

from collections.abc import Collection

from torch.optim import Optimizer

from ..errors import InputError, some
from ..freezing.holds import check_still_frozen, moved_names
from ..loading.module_state import unstorable_state
from ..names import Names


def check_model(index: Names, *, optimized: Collection[int] | None = None, saving: bool = False) -> None:
    """Refuse a model that would train or be saved wrongly in silence.

    ``optimized`` has the ``id`` of each parameter that the optimizer holds.
    """
    check_still_frozen(index.modules[""])
    if moved := moved_names(index):
        raise InputError(
            f"Frozen, and yet changed: {some(moved)}. Something writes to these, such as a hook, their module's "
            "forward, or a trace made in training mode. Switch that off, or leave them unfrozen. "
            "To give them other weights, use load_weights."
        )
    if optimized is not None:
        check_optimized(index, optimized)
    if saving and (unstorable := unstorable_state(index)):
        raise InputError(
            f"Cannot save {some(unstorable)}: a checkpoint holds only dense tensors and plain values. "
            "Have their module put those into its state_dict, or keep it outside the model that you save."
        )


def check_optimized(index: Names, optimized: Collection[int]) -> None:
    if absent := [name for name, p in index.parameters.items() if p.requires_grad and id(p) not in optimized]:
        raise InputError(
            f"The optimizer lacks {some(absent)}, which would not train. "
            "Freeze them, or call build_optimizer after the last edit of the model."
        )


def parameter_ids(optimizer: Optimizer) -> set[int]:
    return {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}


class CheckBeforeStep:
    """An optimizer's pre-hook, for anyone's loop. It checks after an edit of the model, and at steps 1, 2, 4, 8..."""

    def __init__(self, index: Names) -> None:
        self._index = index
        self._steps = 0

    def __call__(self, optimizer: Optimizer, *arguments: object) -> None:
        if sum(len(group["params"]) for group in optimizer.param_groups) == 1 < len(self._index.parameters):
            return  # a step that goes one tensor at a time
        index = self._index.current()
        if index is not self._index or (self._steps + 1).bit_count() == 1:
            # A parameter that the user took out of the groups was left out on purpose.
            check_model(index, optimized=parameter_ids(optimizer) | set(map(id, self._index.parameters.values())))
        self._index = index
        self._steps += 1
