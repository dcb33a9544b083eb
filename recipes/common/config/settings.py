"""Config sections -> the objects of ``core``. Errors name the key that is at fault."""

import inspect
import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from .... import core
from ....core.errors import InputError, did_you_mean, located, require_choice, require_int
from ....core.freezing.frozen import check_tied
from ....core.freezing.lora import check_sizes
from ....core.loading.keymap import parse_rules
from ....core.optim.groups import option_names
from ..schema import Config, FreezeConfig, KeymapConfig, TrainerConfig
from .learning_rate import head_learning_rate
from .values import plain

log = logging.getLogger(__name__)


def check_early(config: Config) -> None:
    """All that can be checked without the model or the data."""
    fit_options(config)
    schedule(config)
    running_average(config, nn.Identity())
    renames(config.keymap)
    with located("optim"):
        core.build_optimizer(nn.Linear(1, 1, bias=False), _optimizer_class(config), **_optimizer_options(config))
    groups(config)
    check_loading(config)
    with located("adapter."):
        require_choice("name", config.adapter.name, ["none", "lora"])
        check_sizes(config.adapter.rank, config.adapter.alpha)
    with located("freeze."):
        check_tied(config.freeze.tied)
        require_int("warmup", config.freeze.warmup, 0)
        require_int("until", config.freeze.until or 0, 0)


def check_loading(config: Config) -> None:
    with located("data."):
        require_int("batch_size", config.data.batch_size, 1)
        require_int("workers", config.data.workers or 0, 0)
        if not 0 < config.data.valid_fraction < 1:
            raise InputError(f"valid_fraction must be between 0 and 1, not {config.data.valid_fraction}.")
    if not 0 < config.cache.max_gb < math.inf:
        raise InputError(f"cache.max_gb must be above 0, not {config.cache.max_gb}. cache.enabled=false turns it off.")


def check_clipping(trainer: TrainerConfig, is_named: bool) -> None:
    """Clipping is on by default, and gives way. The config keeps it, for a resume with the plain step."""
    if trainer.step_in_backward and trainer.clip is not None:
        reason = "trainer.step_in_backward never holds all gradients at once"
        if is_named:
            raise InputError(f"trainer.clip must be null: {reason}.")
        log.warning("trainer.clip is switched off: %s.", reason)


def fit_options(config: Config) -> core.FitOptions:
    options = {field.name: getattr(config.trainer, field.name) for field in fields(core.FitOptions)}
    options["clip"] = None if config.trainer.step_in_backward else config.trainer.clip
    with located("trainer."):
        return core.FitOptions(**options)


def schedule(config: Config) -> core.Schedule:
    with located("schedule."):
        return core.Schedule(**asdict(config.schedule))


def running_average(config: Config, model: nn.Module) -> core.RunningAverage | None:
    average = config.average
    kinds: dict[str, dict[str, Any]] = {
        "polynomial": {"degree": average.degree},
        "ema": {"decay": average.decay, "warmup": average.warmup},
        "window": {"window": average.window},
        "cumulative": {},
    }
    with located("average."):
        require_choice("name", average.name, ["auto", "none", *kinds])
        if (options := kinds.get(config.average_kind())) is None:
            return None
        return core.RunningAverage(model, start=average.start, every=average.every, offload=average.offload, **options)


def selectors(value: object) -> list[Any]:
    """Hydra reads the selector 0 as a number, and null as nothing."""
    if value is None:
        return []
    listed = value if isinstance(value, list) else [value]
    return [str(item) if type(item) is int else item for item in listed]


def gradual_steps(freeze: FreezeConfig, saved: Mapping[str, Any], step: int, total: int) -> dict[str, object]:
    """The keys that say when each gradual rule ends. Stored, they keep its stages put if the run is extended."""
    keys: dict[str, object] = {}
    for name, rule in freeze.rules.items():
        if rule.gradual and rule.until is None:
            start = max(rule.start, step)
            halfway = {"start": start, "until": start + max((total - start) // 2, 1)}
            steps = saved[name] if saved.get(name, {}).get("gradual") else halfway
            keys |= {f"freeze.rules.{name}.{end}": steps[end] for end in halfway}
    return keys


def freezing(freeze: FreezeConfig, model: nn.Module) -> core.FreezeSchedule:
    rules = []
    for name, rule in freeze.rules.items():
        ends = [end for end in (freeze.until, rule.until) if end is not None]
        until = None if not ends else ends[0] if rule.gradual else min(ends)
        # freeze.until may come before a rule's start; a rule's own until may not.
        start = rule.start if freeze.until is None else min(rule.start, freeze.until)
        match = selectors(rule.match)
        label = f"+freeze={name}" if name in ("gradual", *match) else f"freeze.rules.{name}"
        rules.append(core.FreezeRule(match, start=start, until=until, gradual=rule.gradual, tied=rule.tied, name=label))
    if patterns := selectors(freeze.patterns):
        rules.append(core.FreezeRule(patterns, until=freeze.until, name="freeze.patterns"))
    return core.FreezeSchedule(model, rules, keep=selectors(freeze.keep), tied=freeze.tied, warmup=freeze.warmup)


def groups(config: Config) -> list[core.Group]:
    head_lr = head_learning_rate(config)
    built = [] if head_lr is None else [core.Group("head", lr=head_lr)]
    with located("groups.rules"):
        for rule in [*config.groups.preset, *config.groups.rules]:
            if not isinstance(rule, dict) or "match" not in rule:
                raise InputError(f"A rule is written {{match:encoder,lr:1e-5}}, not {rule!r}.")
            built.append(core.Group(selectors(rule["match"]), **{str(k): v for k, v in rule.items() if k != "match"}))
    return built


def optimizer(config: Config, model: nn.Module) -> Optimizer:
    cls = _optimizer_class(config)
    options = _optimizer_options(config)
    rules = groups(config)
    chosen = {*options, *(name for rule in rules for name in rule.options)}
    if "fused" in option_names(cls) and chosen.isdisjoint({"fused", "foreach", "differentiable"}):
        options["fused"] = cls in (torch.optim.Adam, torch.optim.AdamW) or None
    with located("groups.rules" if rules else "optim"):
        return core.build_optimizer(model, cls, rules, **options)


def _optimizer_options(config: Config) -> dict[str, Any]:
    return {name: plain(value) for name, value in config.optim.items() if name != "name"}


def _optimizer_class(config: Config) -> type[Optimizer]:
    classes = inspect.getmembers(torch.optim, inspect.isclass)
    known = {name: cls for name, cls in classes if issubclass(cls, Optimizer) and cls is not Optimizer}
    wanted = str(config.optim.get("name"))
    for name, cls in known.items():
        if name.lower() == wanted.lower():
            return cls
    raise InputError(
        f"torch.optim has no {wanted!r}.{did_you_mean(wanted, known)}\nIt has: {', '.join(sorted(known))}."
    )


def renames(keymap: KeymapConfig) -> dict[str, str]:
    """The preset's rules, and the user's over them."""
    merged: dict[str, str] = {}
    with located("keymap.rename"):
        for rules in (keymap.preset, keymap.rename):
            own: dict[str, str] = {}
            for rule in rules:
                if not isinstance(rule, dict) or set(rule) != {"old", "new"} or None in rule.values():
                    raise InputError(f"A rule is written {{old:enc,new:encoder}}, not {rule!r}.")
                if own.setdefault(str(rule["old"]), str(rule["new"])) != str(rule["new"]):
                    raise InputError(f"Two rules rename {rule['old']!r}. Keep one.")
            merged |= own
        parse_rules(merged)
    return merged
