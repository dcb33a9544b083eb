"""What an optimizer checks as it steps, in anyone's loop."""

import logging

from torch.optim import Optimizer

from ..errors import some
from ..freezing.holds import check_unchanged
from ..names import Names

log = logging.getLogger(__name__)


class ModelWatch:
    """A step's pre-hook. It reports layers that were added to the model, and frozen tensors that move."""

    def __init__(self, index: Names) -> None:
        self._index = index
        self._steps = 0

    def __call__(self, optimizer: Optimizer, *arguments: object) -> None:
        groups = optimizer.param_groups
        if sum(len(group["params"]) for group in groups) == 1 < len(self._index.parameters):
            return  # a step that goes one tensor at a time
        if (index := self._index.current()) is not self._index:
            known = {id(p) for group in groups for p in group["params"]} | set(map(id, self._index.parameters.values()))
            self._index = index
            if new := [name for name, p in index.parameters.items() if p.requires_grad and id(p) not in known]:
                log.warning(
                    "The optimizer lacks %s, which will not train. Build it after editing the model.", some(new)
                )
        self._steps += 1
        if self._steps.bit_count() == 1:
            check_unchanged(index)
