"""The plan that a run prints at its start."""

import math
from collections.abc import Sequence

from ....core import FitPlan, FreezeSchedule
from ....core.freezing.half_precision import exact
from ....core.freezing.holds import frozen_by_user
from ....core.names import Names
from ....core.selectors import cover
from ....core.training.precision import Precision
from .console import count, table

#: Copies of the trained weights that an optimizer's state and a running average take. Most optimizers take two.
_OPTIMIZER_STATES = {"SGD": 1, "RMSprop": 1, "Adagrad": 1, "Muon": 1, "Adafactor": 0}
_AVERAGES = {"polynomial": 1, "ema": 1, "window": 2, "cumulative": 2}


def plan(run: FitPlan, about: Sequence[str], cache: str | None) -> str:
    """``about`` describes the model and the data."""
    index = run.index
    groups = {id(parameter): group for group in run.optimizer.param_groups for parameter in group["params"]}
    kinds = ("kept", "fresh", "parked") if run.resume else ()
    optimizer_state = {name: kind for kind in kinds for name in getattr(run.resume, kind)}
    held = frozen_by_user(index)
    members: dict[tuple[str, ...], list[str]] = {}
    for name, parameter in index.parameters.items():
        state, rule = _state(run.freezing, name, run.progress.step, run.total)
        if not parameter.requires_grad and name not in run.freezing.at(run.progress.step):
            state, rule = ("frozen", "+adapter=lora") if name in held else ("fixed", "the model")
        group = groups[id(parameter)]
        learning_rate = ["", ""] if state in ("frozen", "fixed") else [f"{group['lr']:.3g}", group["name"]]
        carried = [optimizer_state.get(name, "")] if run.resume else []
        part = index.tree.part_of(name) or name.partition(".")[0]
        members.setdefault((part, state, *learning_rate, *carried, rule), []).append(name)

    rows = [["part", "tensors", "size", "state", "lr", "group", *(["optimizer"] if run.resume else []), "rule"]]
    for (part, *cells), names in members.items():
        size = count(sum(index.parameters[name].numel() for name in names))
        is_split = sum(key[0] == part for key in members) > 1
        rows.append([_narrowed(index, part, names) if is_split else part, str(len(names)), size, *cells])
    states = {name: "trains" if parameter.requires_grad else "frozen" for name, parameter in index.parameters.items()}
    ties = [f"Tied: {' = '.join(index.aliases[name])} ({states[name]})" for name in states if index.aliases[name][1:]]
    return "\n".join(
        [*about, _steps(run), _disk(run), *([cache] if cache else []), "", table(rows, right=[1, 2]), *ties, ""]
    )


def _steps(run: FitPlan) -> str:
    mixed = Precision(run.task.model, run.options.precision)
    start = f"{run.progress.step} to " if run.progress.step else ""
    ranks = f", {run.shard.size} {'shards' if run.sharding else 'ranks'}" if run.shard.size > 1 else ""
    average = f"; {run.average.kind} average" if run.average else ""
    parameters = run.index.parameters.values()
    training = count(sum(parameter.numel() for parameter in parameters if parameter.requires_grad))
    return (
        f"Steps: {start}{run.total} of {type(run.optimizer).__name__}, {mixed.name} on {mixed.device.type}{ranks}; "
        f"{training} of {count(sum(parameter.numel() for parameter in parameters))} parameters train{average}"
    )


def _disk(run: FitPlan) -> str:
    options = run.options
    left = [stage for start, stage in run.freezing.stages.items() if run.progress.step < start < run.total]
    now = run.freezing.at(run.progress.step)
    thawing = {name for stage in left for name in now.keys() - stage.keys()}
    training = sum(p.nbytes for name, p in run.index.parameters.items() if p.requires_grad or name in thawing)
    frozen = sum(exact(tensor).nbytes for tensor in run.index.unique().values()) - training
    copies = (
        1 + _OPTIMIZER_STATES.get(type(run.optimizer).__name__, 2) + (_AVERAGES[run.average.kind] if run.average else 0)
    )
    every = options.save_every or math.ceil(run.batches / options.accumulate / run.shard.size)
    saves = math.ceil(run.total / every)
    kept = min(saves, options.keep_last + options.keep_best)
    total = _size(kept * copies * training + frozen)
    bound = "up to about" if saves > options.keep_last else "about"
    return f"Disk:  {bound} {total}, in {kept} checkpoints of {_size(copies * training)}"


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def _state(freezing: FreezeSchedule, name: str, step: int, total: int) -> tuple[str, str]:
    """How the tensor stands now and when that next changes; and the rule responsible."""
    rule = freezing.at(step).get(name)
    for start, stage in freezing.stages.items():
        if step < start < total and (name in stage) != (rule is not None):
            return f"{'frozen' if rule else 'trains'} until step {start}", rule or stage[name]
    return ("frozen", rule) if rule else ("trains", "")


def _narrowed(index: Names, part: str, names: list[str]) -> str:
    """The part's name, and which of its members ``names`` are if that can be said briefly."""
    root = index.tree.parts.get(part, part)
    members = [selector.removeprefix(root).lstrip(".") for selector in cover(names, index.parameters)]
    if len(members) > 3 or not all(members):
        return part
    return f"{part}.{members[0]}" if len(members) == 1 else f"{part}.{{{','.join(members)}}}"
