"""Layered rules -> an optimizer whose groups hold every parameter, frozen or not."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer

from ..errors import InputError, did_you_mean, located, some
from ..names import Names
from ..selectors import Selectors, as_selectors, layer_depths
from .lbfgs import forget_frozen
from .model_check import CheckBeforeStep
from .torch_schedulers import INITIAL_LRS

OptimizerT = TypeVar("OptimizerT", bound=Optimizer)


class Group:
    """Optimizer options for the parameters that ``match`` selects.

    ``lr_scale`` multiplies the learning rate that they would otherwise have. ``layer_decay`` multiplies it
    once more for each layer below the top one. ``name`` labels the group in logs.
    """

    def __init__(
        self,
        match: Selectors,
        *,
        name: str | None = None,
        lr_scale: float | None = None,
        layer_decay: float | None = None,
        **options: Any,
    ) -> None:
        self.match = as_selectors(match)
        if not self.match:
            raise InputError("A group needs a selector in match.")
        self.name = str(name or ",".join(self.match))
        self.lr_scale = lr_scale
        self.layer_decay = layer_decay
        self.options = options
        if lr_scale is not None and not (isinstance(lr_scale, int | float) and 0 <= lr_scale < math.inf):
            raise InputError(f"group {self.name!r}: lr_scale must be a number, 0 or more, not {lr_scale!r}.")
        if layer_decay is not None and not (isinstance(layer_decay, int | float) and 0 < layer_decay <= 1):
            raise InputError(f"group {self.name!r}: layer_decay must be above 0 and at most 1, not {layer_decay!r}.")


@dataclass
class _Choice:
    """What the rules have chosen for one parameter so far."""

    rules: list[Group] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    scale: float = 1.0
    decay: float = 1.0
    layer: int | None = None


def build_optimizer(
    model: nn.Module,
    optimizer_class: type[OptimizerT],
    groups: Sequence[Group] = (),
    *,
    layer_decay: float | None = None,
    **defaults: Any,
) -> OptimizerT:
    """An optimizer over all of ``model``. A later group overrides only the options that it names."""
    if not (isinstance(optimizer_class, type) and issubclass(optimizer_class, Optimizer)):
        raise InputError(f"Pass an optimizer class, such as torch.optim.AdamW, not {optimizer_class!r}.")
    index = Names(model)
    if not index.parameters:
        raise InputError("The model has no parameters to optimize.")
    check_trainable(index, optimizer_class)
    device = next(iter(index.parameters.values())).device
    defaults = _plain(defaults)
    inherited = _checked(optimizer_class, defaults, device).defaults
    rules = [] if layer_decay is None else [Group("**", name="default", layer_decay=layer_decay)]
    rules += [groups] if isinstance(groups, Group) else groups

    param_groups: dict[object, dict[str, Any]] = {}
    labels: set[str] = set()
    for name, choice in _choose(index, rules).items():
        key = (*choice.rules, choice.layer)
        if key not in param_groups:
            label = "+".join(rule.name for rule in choice.rules) or "default"
            with located(f"group {label!r}"):
                _checked(optimizer_class, defaults | choice.options, device)
            label += "" if choice.layer is None else f"/layer{choice.layer}"
            while label in labels:
                label += "'"
            labels.add(label)
            param_groups[key] = {"params": [], "name": label, **choice.options}
            if (factor := choice.scale * choice.decay) != 1:
                param_groups[key]["lr"] = choice.options.get("lr", inherited["lr"]) * factor
        param_groups[key]["params"].append(index.parameters[name])
    optimizer = _construct(optimizer_class, list(param_groups.values()), defaults)
    setattr(optimizer, INITIAL_LRS, {place: group.get("lr") for place, group in enumerate(optimizer.param_groups)})
    optimizer.register_step_pre_hook(CheckBeforeStep(index))
    return optimizer


def _choose(index: Names, rules: Sequence[Group]) -> dict[str, _Choice]:
    choices = {name: _Choice() for name in index.parameters}
    for rule in rules:
        if not isinstance(rule, Group):
            raise InputError(f"A group is written Group('encoder', lr=1e-5), not {rule!r}.")
        matched: dict[str, str] = {}
        for selector in rule.match:
            if not any(index.aliases[name][0] in choices for name in index.tree.select(selector)):
                raise InputError(f"{selector!r} matches only buffers, which no optimizer updates.")
        for name in index.tree.select(rule.match):
            if index.aliases[name][0] in choices:
                matched.setdefault(index.aliases[name][0], name)
        depths = layer_depths(list(matched.values()))
        top = max(depths.values())
        for name, alias in matched.items():
            choice = choices[name]
            choice.rules.append(rule)
            choice.options.update(_plain(rule.options))
            if rule.lr_scale is not None or "lr" in rule.options:
                choice.scale = 1.0 if rule.lr_scale is None else rule.lr_scale
            if rule.layer_decay is not None:
                choice.layer = depths[alias]
                choice.decay = rule.layer_decay ** (top - depths[alias])
    return choices


def _construct(cls: type[OptimizerT], groups: list[dict[str, Any]], defaults: dict[str, Any]) -> OptimizerT:
    if issubclass(cls, torch.optim.LBFGS) and len(groups) > 1:
        raise InputError("LBFGS takes one set of options for all parameters. Remove the groups.")
    members = [group["params"] for group in groups]
    if issubclass(cls, torch.optim.Muon):
        # Muon's constructor refuses even frozen vectors, which its step would pass over.
        groups = [group | {"params": [p for p in group["params"] if p.ndim == 2]} for group in groups]
    optimizer = cls(groups, **defaults)
    for group, parameters in zip(optimizer.param_groups, members, strict=True):
        group["params"][:] = parameters
        if isinstance(optimizer, torch.optim.Adagrad):
            # torch fills the accumulators from the defaults and overlooks a group's own value.
            for parameter in parameters:
                if "sum" in optimizer.state.get(parameter, {}) and not parameter.is_complex():
                    optimizer.state[parameter]["sum"].fill_(group["initial_accumulator_value"])
    if isinstance(optimizer, torch.optim.LBFGS):
        optimizer.register_step_pre_hook(lambda stepping, args, kwargs: forget_frozen(stepping))
    return optimizer


def check_trainable(index: Names, cls: type[Optimizer]) -> None:
    """Refuse now the tensors that the class would refuse at its first step."""
    training = [name for name, parameter in index.parameters.items() if parameter.requires_grad]
    if issubclass(cls, torch.optim.Muon) and (odd := [n for n in training if index.tensors[n].ndim != 2]):
        raise InputError(f"Muon trains only matrices, not {some(odd, 3)}. Freeze those, or use another optimizer.")


def option_names(cls: type[Optimizer]) -> list[str]:
    """The keyword options of an optimizer class, with those that it hands on to its base."""
    names: list[str] = []
    for base in cls.__mro__[: cls.__mro__.index(Optimizer)]:
        parameters = list(inspect.signature(base).parameters.values())
        names += [p.name for p in parameters[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            break
    return list(dict.fromkeys(names))


def trial_step(cls: type[Optimizer], options: Mapping[str, Any], parameter: nn.Parameter) -> Optimizer:
    """A throwaway optimizer after one step on ``parameter``. It shows what ``options`` lead to."""
    optimizer = cls([parameter], **options)
    gradient = torch.ones_like(parameter)
    parameter.grad = gradient.to_sparse() if isinstance(optimizer, torch.optim.SparseAdam) else gradient
    # Another library's class may need more than a gradient to step.
    if cls.__module__.startswith("torch.optim") and not options.get("differentiable"):
        optimizer.step(lambda: 0.0)
    return optimizer


def _checked(cls: type[Optimizer], options: dict[str, Any], device: torch.device) -> Optimizer:
    known = option_names(cls)
    for name, value in options.items():
        if name not in known:
            near = did_you_mean(name, known)
            raise InputError(f"{cls.__name__} has no option {name!r}.{near}\nIts options: {', '.join(known)}.")
        if (isinstance(value, float) and math.isnan(value)) or (name == "lr" and value == math.inf):
            raise InputError(f"{name} must be a finite number, not {value}.")
    try:
        return trial_step(cls, options, nn.Parameter(torch.ones(2, 2, device=device)))
    except (ValueError, TypeError, IndexError, RuntimeError, AssertionError) as error:
        given = ", ".join(f"{name}={value!r}" for name, value in options.items())
        raise InputError(f"{cls.__name__} refuses {given}: {error}") from None


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """Config lists become tuples: a ListConfig in a group would make its state_dict unloadable."""
    return {name: tuple(map(float, value)) if _is_numbers(value) else value for name, value in options.items()}


def _is_numbers(value: object) -> bool:
    return isinstance(value, Sequence) and bool(value) and all(isinstance(item, int | float) for item in value)
