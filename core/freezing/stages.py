"""What is frozen at each step of a run."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from torch import nn

from ..errors import InputError, located, require_int, some
from ..names import Names
from ..selectors import Selectors, as_selectors, layer_depths
from .frozen import Frozen, check_tied, kept_names, settle_ties


@dataclass(frozen=True)
class FreezeRule:
    """Freeze ``match`` once ``start`` steps are done, and unfreeze it once ``until`` are done.

    ``gradual`` unfreezes layer by layer from the top, evenly spaced, the last at ``until``.
    ``tied`` settles this rule's ties. ``name`` stands for the rule in plans and errors.
    """

    match: Selectors
    _: KW_ONLY
    start: int = 0
    until: int | None = None
    gradual: bool = False
    tied: str | None = None
    name: str = ""

    def __post_init__(self) -> None:
        with located(self.name):
            object.__setattr__(self, "match", tuple(as_selectors(self.match)))
            if not self.match:
                raise InputError("The rule has no selector in match.")
            check_tied(self.tied)
            require_int("start", self.start, 0)
            if self.until is not None:
                require_int("until", self.until, self.start)
            elif self.gradual:
                raise InputError("A gradual rule needs until, the step at which its last layer is unfrozen.")


class FreezeSchedule:
    """Rules applied to one model. Every stage is checked here, before any training.

    ``keep`` names exceptions to all rules, ``tied`` overrides theirs, and an unfrozen tensor's learning rate
    rises over ``warmup`` steps.
    """

    def __init__(
        self,
        model: nn.Module,
        rules: Sequence[FreezeRule] = (),
        *,
        keep: Selectors = (),
        tied: str | None = None,
        warmup: int = 10,
    ) -> None:
        check_tied(tied)
        require_int("warmup", warmup, 0)
        self.warmup = warmup
        self._index = Names(model)
        self._tied = tied
        self._spans = [(rule, self._unfreeze_steps(rule)) for rule in rules]
        with located("keep"):
            self._kept = kept_names(self._index, keep, [name for _, ends in self._spans for name in ends])
        steps = {0, *(rule.start for rule in rules), *(end for _, ends in self._spans for end in ends.values())}
        #: First step of each stage -> {frozen name: the rule responsible}.
        self.stages = {int(step): self._resolve(step) for step in sorted(steps - {math.inf})}
        self._frozen = Frozen(self._index, ())

    def at(self, step: int) -> dict[str, str]:
        """The names that are frozen once ``step`` steps are done, each with its rule."""
        return self.stages[max(start for start in self.stages if start <= step)]

    def apply(self, step: int) -> bool:
        """Put the model into the stage of ``step``. True if that changed the frozen set."""
        names = self.at(step)
        if names.keys() == set(self._frozen.names):
            return False
        previous = self._frozen
        self._index = self._index.current()
        if gone := [name for name in names if name not in self._index.tensors]:
            raise InputError(f"The model no longer has {some(gone)}. Make the FreezeSchedule after editing it.")
        self._frozen = Frozen(self._index, names)
        previous.undo()
        return True

    def _unfreeze_steps(self, rule: FreezeRule) -> dict[str, float]:
        with located(rule.name):
            names = self._index.tree.select(rule.match)
        if rule.until is None or not rule.gradual:
            return dict.fromkeys(names, math.inf if rule.until is None else rule.until)
        depths = layer_depths(names)
        layers = max(depths.values()) + 1
        span = rule.until - rule.start
        return {name: rule.start + math.ceil(span * (layers - depth) / layers) for name, depth in depths.items()}

    def _resolve(self, step: float) -> dict[str, str]:
        spans = ((name, rule, end) for rule, ends in self._spans for name, end in ends.items())
        rules = {name: rule for name, rule, end in spans if rule.start <= step < end and name not in self._kept}

        def policy(name: str) -> str | None:
            # A rule's own choice must not overrule a keep that names the tensor's other alias.
            return self._tied or (rules[name].tied if self._kept.isdisjoint(self._index.sharers[name]) else None)

        settled = settle_ties(self._index, rules, policy)
        labels = {id(rule): rule.name or some(rule.match, 12) for rule, _ in self._spans}
        frozen = {name: labels[id(rules[name])] for name in settled}
        ties = {alias: rule for name, rule in frozen.items() for alias in self._index.sharers[name]}
        return ties | frozen
