"""Optimizer state <-> parameter names. The state is set directly: torch's loader goes by position."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..errors import Hint, InputError, some
from ..names import Names
from . import lbfgs
from .groups import option_names, trial_step

State = dict[str, Any]
# The state of parameters that the optimizer does not hold waits under this attribute of it.
_OUTSIDE = "_frostline_parked"
_LAYOUT = "layout"


@dataclass
class StatePlan:
    """What a load does with each parameter's optimizer state."""

    kept: list[str] = field(default_factory=list)
    fresh: list[str] = field(default_factory=list)
    parked: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    states: dict[str, State] = field(default_factory=dict)


def _members(index: Names, optimizer: Optimizer) -> dict[str, dict[str, Any]]:
    """The group of each parameter in the optimizer, in the optimizer's order."""
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"Pass the optimizer itself, not a {type(optimizer).__name__}.")
    names = {id(parameter): name for name, parameter in index.parameters.items()}
    members = {}
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if id(parameter) not in names:
                raise InputError(
                    f"The optimizer holds a tensor of shape {list(parameter.shape)} that is not in the model, "
                    "so it has no name. Pass the model that the optimizer was built for."
                )
            members[names[id(parameter)]] = group
    return members


def _untouched(state: Mapping[str, Any]) -> bool:
    """Adagrad makes state for every parameter before any step."""
    return not state or ("step" in state and float(state["step"]) == 0)


def export_state(index: Names, optimizer: Optimizer) -> dict[str, State]:
    members = _members(index, optimizer)
    states: dict[str, State] = dict(getattr(optimizer, _OUTSIDE, {}))
    for name in members:
        if not _untouched(state := optimizer.state.get(index.parameters[name], {})):
            states[name] = dict(state)
            if isinstance(optimizer, torch.optim.LBFGS):
                states[name][_LAYOUT] = {n: lbfgs.flat_size(index.parameters[n]) for n in members}
    return states


def cannot_carry_over(reason: str) -> InputError:
    return InputError(
        f"{reason} To keep the weights and the step, and start only the optimizer afresh, pass ",
        Hint("reset_optimizer", True),
    )


def plan_state(index: Names, optimizer: Optimizer, saved: dict[str, State], sources: Mapping[str, str]) -> StatePlan:
    """Match ``saved`` state to the model. ``sources`` gives each parameter's name in the checkpoint."""
    members = _members(index, optimizer)
    if isinstance(optimizer, torch.optim.LBFGS):
        return _plan_lbfgs(index, list(members), saved, sources)
    plan = StatePlan()
    trials: dict[object, State | None] = {}
    used: set[str] = set()
    for name, parameter in index.parameters.items():
        state = saved.get(sources.get(name, ""), {})
        if state and name in members:
            kind = (id(members[name]), parameter.ndim, parameter.dtype, parameter.device)
            if kind not in trials:
                trials[kind] = _trial_state(optimizer, members[name], parameter)
            # Two parameters that were tied in the checkpoint must not share their state.
            state = _adapt(name, state, trials[kind], parameter, copy=sources[name] in used)
        trains = parameter.requires_grad and name in members
        if state:
            used.add(sources[name])
            plan.states[name] = state
            (plan.kept if trains else plan.parked).append(name)
        elif trains:
            plan.fresh.append(name)
    plan.dropped = [name for name in saved if name not in used]
    return plan


def apply_state(index: Names, optimizer: Optimizer, plan: StatePlan) -> None:
    members = _members(index, optimizer)
    for name in members:
        parameter = index.parameters[name]
        if name in plan.states:
            optimizer.state[parameter] = plan.states[name]
        elif not _untouched(optimizer.state.get(parameter, {})):
            state = optimizer.state.pop(parameter)
            if isinstance(optimizer, torch.optim.Adagrad):  # it would start again from the default's value
                state["sum"].fill_(members[name]["initial_accumulator_value"])
                optimizer.state[parameter] = state | {"step": state["step"].zero_()}
    setattr(optimizer, _OUTSIDE, {name: state for name, state in plan.states.items() if name not in members})


def _trial_state(optimizer: Optimizer, group: Mapping[str, Any], like: Tensor) -> State | None:
    """The state that the group's present options keep for such a parameter; None if unknown."""
    cls = type(optimizer)
    if not cls.__module__.startswith("torch.optim"):
        return None
    options = {name: group[name] for name in option_names(cls) if name in group}
    parameter = nn.Parameter(like.new_ones([2] * like.ndim))
    try:
        return dict(trial_step(cls, options, parameter).state[parameter])
    except (ValueError, RuntimeError):
        return None


def _adapt(name: str, state: State, trial: State | None, parameter: Tensor, copy: bool) -> State:
    if trial is None:
        return {key: value if key == "step" else _moved(value, parameter) for key, value in state.items()}
    if absent := [key for key in trial if key not in state]:
        raise cannot_carry_over(f"The optimizer's options now need {some(absent)}, which {name} was saved without.")
    return {
        key: _laid_out(state[key].to(model.device, model.dtype, copy=copy), parameter)
        if isinstance(model, Tensor)
        else state[key]
        for key, model in trial.items()
    }


def _moved(value: Any, parameter: Tensor) -> Any:
    if isinstance(value, list):
        return [_moved(item, parameter) for item in value]
    return _laid_out(value.to(parameter.device, copy=True), parameter) if isinstance(value, Tensor) else value


def _laid_out(tensor: Tensor, parameter: Tensor) -> Tensor:
    """In the parameter's memory layout: a fused optimizer pairs their values by place in memory."""
    if tensor.shape != parameter.shape or tensor.stride() == parameter.stride():
        return tensor
    return torch.empty_like(parameter, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def _plan_lbfgs(index: Names, members: list[str], saved: dict[str, State], sources: Mapping[str, str]) -> StatePlan:
    """One history covers all parameters, so it is kept whole or not at all."""
    training = [name for name in members if index.parameters[name].requires_grad]
    state = dict(next(iter(saved.values()), {}))
    layout = state.pop(_LAYOUT, {})
    if not state or sorted(sources.get(name, "") for name in members) != sorted(layout):
        return StatePlan(fresh=training, dropped=list(layout))
    places = {name: place for place, name in enumerate(layout)}
    state = lbfgs.reorder(state, list(layout.values()), [places[sources[name]] for name in members])
    if lbfgs.reaches_frozen(state, [index.parameters[name] for name in members]):
        return StatePlan(fresh=training, dropped=list(layout))
    first = index.parameters[members[0]]
    return StatePlan(kept=training, states={members[0]: {key: _moved(value, first) for key, value in state.items()}})
