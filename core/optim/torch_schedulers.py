"""The learning rates that a torch scheduler has set. Most schedulers work out the next from the optimizer's last."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from ..names import Names

log = logging.getLogger(__name__)

#: On an optimizer from ``build_optimizer``: each group's learning rate as it was built.
INITIAL_LRS = "_frostline_initial_lrs"


def export_scheduled_lrs(index: Names, optimizer: Optimizer, packed_state: object) -> list[dict[str, Any]]:
    """Each group that a scheduler has moved from its ``base`` learning rate."""
    # ReduceLROnPlateau alone leaves no mark on the optimizer. Its state, saved beside it, shows it.
    has_plateau = '"num_bad_epochs"' in json.dumps(packed_state)
    built = getattr(optimizer, INITIAL_LRS, {}) if has_plateau else {}
    default = optimizer.defaults.get("lr") if has_plateau else None
    names = {id(parameter): name for name, parameter in index.parameters.items()}
    rates = []
    for place, group in enumerate(optimizer.param_groups):
        base = group.get("initial_lr", built.get(place, default))
        if base is not None and float(group["lr"]) != float(base):
            cycled: dict[str, Any] = {
                key: group[key] for key in ("momentum", "betas") if key in group and "max_momentum" in group
            }
            members = [names[id(parameter)] for parameter in group["params"]]
            rates.append({"names": members, "base": float(base), "now": {"lr": float(group["lr"]), **cycled}})
    return rates


def restore_scheduled_lrs(
    index: Names,
    optimizer: Optimizer,
    saved: Sequence[Mapping[str, Any]],
    sources: Mapping[str, str],
    packed_state: object,
) -> None:
    """Only for a scheduler. A group with another initial learning rate was changed on purpose, and keeps it."""
    names = {id(parameter): name for name, parameter in index.parameters.items()}
    # One that is made after the load shows only in its saved state.
    has_scheduler = '"last_epoch"' in json.dumps(packed_state)
    by_name = {name: entry for entry in saved for name in entry["names"]}
    for group in optimizer.param_groups:
        known = (by_name.get(sources.get(names[id(parameter)], "")) for parameter in group["params"])
        entry = next(filter(None, known), None)
        is_scheduled = "initial_lr" in group or has_scheduler
        if entry is None or not is_scheduled or float(group.get("initial_lr", group["lr"])) != entry["base"]:
            continue
        group.setdefault("initial_lr", entry["base"])
        log.info("The scheduler's learning rate of %g is restored.", entry["now"]["lr"])
        for key, value in entry["now"].items():
            if isinstance(group.get(key), Tensor):
                group[key].fill_(value)
            else:
                group[key] = tuple(value) if isinstance(value, list) else value
