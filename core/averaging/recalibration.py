"""Fresh BatchNorm statistics for averaged weights."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from ..errors import InputError
from ..freezing.holds import frozen_by_user
from ..freezing.modes import modes_restored
from ..names import Names, join


@torch.no_grad()
def recalibrate_norms(model: nn.Module, batches: Iterable[Any], forward: Callable[[Any], object] | None = None) -> None:
    """Measure each unfrozen BatchNorm's statistics anew over ``forward(batch)``, by default ``model(batch)``.

    All else runs in eval mode. A failure changes nothing.
    """
    index = Names(model)
    frozen = frozen_by_user(index)
    norms = {
        module: (module.momentum, {name: buffer.clone() for name, buffer in module.named_buffers()})
        for path, module in index.modules.items()
        if isinstance(module, nn.modules.batchnorm._BatchNorm)
        and module.track_running_stats
        and join(path, "running_mean") not in frozen
    }
    seen = 0
    succeeded = False
    try:
        with modes_restored(model):
            for module in index.modules.values():
                module.training = module in norms
            for norm in norms:
                norm.reset_running_stats()
                norm.momentum = None
            for batch in batches:
                (forward or model)(batch)
                seen += 1
        succeeded = True
    finally:
        for norm, (momentum, buffers) in norms.items():
            norm.momentum = momentum
            # A norm that no batch reached keeps what it had.
            if not (succeeded and norm.num_batches_tracked):
                for name, buffer in buffers.items():
                    norm.get_buffer(name).copy_(buffer)
    if not seen:
        raise InputError("There were no batches to recalibrate on.")
