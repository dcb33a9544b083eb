"""Renaming legacy keys toward the names that a model has."""

import difflib
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..errors import InputError

log = logging.getLogger(__name__)

_Key = tuple[str, ...]
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Rule:
    """Rewrite the segments ``old`` as ``new``. An empty ``old`` adds a prefix."""

    old: _Key
    new: _Key
    built_in: bool = False

    def __str__(self) -> str:
        return f"{'built-in ' if self.built_in else ''}rule {'.'.join(self.old)!r} -> {'.'.join(self.new)!r}"

    def rewrites(self, key: _Key) -> Iterator[_Key]:
        for start in range(len(key)) if self.old else [0]:
            if key[start : start + len(self.old)] == self.old:
                yield (*key[:start], *self.new, *key[start + len(self.old) :])


@dataclass(frozen=True)
class Renaming:
    key: str
    rules: tuple[Rule, ...] = ()


def _split(text: str) -> _Key:
    return tuple(filter(None, text.split(".")))


_WEIGHT_NORM = {"weight_g": "parametrizations.weight.original0", "weight_v": "parametrizations.weight.original1"}
_FORWARD = {"module": "", "_orig_mod": "", "mutihead_attn": "multihead_attn", "gamma": "weight", "beta": "bias"}
_BACKWARD = {new: old for old, new in _WEIGHT_NORM.items()}
_BUILT_IN = {old: Rule(_split(old), _split(new), True) for old, new in (_FORWARD | _WEIGHT_NORM | _BACKWARD).items()}


def parse_rules(rename: Mapping[str, str] | None) -> list[Rule]:
    if rename is not None and not isinstance(rename, Mapping):
        raise InputError(f"rename maps old names to new ones, as in {{'old.name': 'new.name'}}; not {rename!r}.")
    for old, new in (rename or {}).items():
        if not (isinstance(old, str) and isinstance(new, str)) or "*" in old + new:
            raise InputError(
                f"Cannot rename {old!r} to {new!r}. A rule is plain dotted segments, with no '*': "
                "it applies wherever they occur in a key."
            )
    return [Rule(_split(old), _split(new)) for old, new in (rename or {}).items() if _split(old) != _split(new)]


def map_keys(
    keys: Collection[str], targets: Collection[str] | None, rules: Sequence[Rule], cautious: bool = False
) -> dict[str, Renaming]:
    """Where each key goes. One that no rule takes to a target keeps its name.

    With no ``targets`` (no model at hand), every user rule applies, and each built-in rule where
    the key alone shows that it fits. ``cautious`` then spares the names that some models really have.
    """
    if targets is None:
        wrapped = all(key.removeprefix("_orig_mod.").startswith("module.") for key in keys)
        mapping = {key: _modernise(key, rules, wrapped, cautious or _is_spectral(key, keys)) for key in keys}
    else:
        mapping = route_keys(keys, targets, rules)
    sources: dict[str, str] = {}
    for key, renaming in mapping.items():
        if (other := sources.setdefault(renaming.key, key)) != key:
            used = "; ".join(str(rule) for rule in (*mapping[other].rules, *renaming.rules))
            fault = f"{other} and {key} both land on {renaming.key} ({used})."
            raise InputError(f"{fault} Narrow the rule, or skip one of the keys.")
    return mapping


def route_keys(keys: Iterable[str], targets: Iterable[str], rules: Sequence[Rule]) -> dict[str, Renaming]:
    """Each key by itself, so that two may land on one target."""
    known = {tuple(target.split(".")) for target in targets}
    return {key: _route(key, known, rules) for key in keys}


def log_renames(mapping: Mapping[str, Renaming], rules: Sequence[Rule] = ()) -> None:
    """Log each rename, once ``rules`` have passed ``check_rules``."""
    check_rules([mapping], rules)
    for key, renaming in mapping.items():
        if renaming.rules:
            log.info("renamed %s -> %s (%s)", key, renaming.key, "; ".join(map(str, renaming.rules)))


def check_rules(
    mappings: Sequence[Mapping[str, Renaming]], rules: Sequence[Rule], model_names: Collection[str] = ()
) -> None:
    """Refuse a rule that renames nothing, unless there is nothing left for it to do.

    So one key map serves a legacy file and the checkpoints that follow it. ``model_names`` are those of
    a model that the keys are known to fill.
    """
    renamings = [renaming for mapping in mappings for renaming in mapping.values()]
    used = {rule for renaming in renamings for rule in renaming.rules}.intersection(rules)
    names = [f".{name}." for name in model_names or (renaming.key for renaming in renamings)]
    for rule in (rule for rule in rules if rule not in used):
        is_done = bool(rule.new) and any(f".{'.'.join(rule.new)}." in name for name in names)
        only_unwraps = rule.old[len(rule.old) - len(rule.new) :] == rule.new
        if not (is_done or (only_unwraps and (used or model_names))):
            raise InputError(f"The {rule} renames nothing. Correct it, or leave it out.")
        log.warning("The %s was not needed: the keys have their new names without it.", rule)


def _all_at_once(key: _Key, rules: Sequence[Rule]) -> tuple[_Key, tuple[Rule, ...]]:
    """Apply ``rules`` in one pass, longest match first, so that swaps and shifts work."""
    used = [rule for rule in rules if not rule.old]
    result = [segment for rule in used for segment in rule.new]
    while key:
        fitting = [rule for rule in rules if rule.old and key[: len(rule.old)] == rule.old]
        if fitting:
            used.append(rule := max(fitting, key=lambda rule: len(rule.old)))
            result = [*result, *rule.new]
            key = key[len(rule.old) :]
        else:
            result = [*result, key[0]]
            key = key[1:]
    return tuple(result), tuple(dict.fromkeys(used))


def _route(name: str, targets: set[_Key], rules: Sequence[Rule]) -> Renaming:
    key = tuple(name.split("."))
    built_in = list(_BUILT_IN.values())
    rewritten, used = _all_at_once(key, rules)
    # The user's rules go first, even for a key that the model has: they may be swapping two names.
    found = _nearest(name, rewritten, used, built_in, targets) if used else None
    return found or _nearest(name, key, (), [*rules, *built_in], targets) or Renaming(name)


def _nearest(
    name: str, start: _Key, used: tuple[Rule, ...], rules: Sequence[Rule], targets: set[_Key]
) -> Renaming | None:
    """The target that the fewest further rewrites reach. A user's rule applies once on the way."""
    frontier = {start: used}
    seen = {start}
    while frontier:
        reached = [Renaming(".".join(key), path) for key, path in frontier.items() if key in targets]
        if len(reached) > 1:
            fault = f"{name} could become {reached[0].key} or {reached[1].key}."
            raise InputError(f"{fault} Give it a rule with its whole name.")
        if reached:
            return reached[0]
        frontier = {
            new: (*path, rule)
            for key, path in frontier.items()
            for rule in rules
            if rule.built_in or rule not in path
            for new in rule.rewrites(key)
            if new not in seen
        }
        seen.update(frontier)
    return None


def _is_spectral(key: str, keys: Collection[str]) -> bool:
    """Spectral norm has a weight_v too, but no weight_g."""
    return key.endswith("weight_v") and f"{key[:-1]}g" not in keys


def _modernise(name: str, rules: Sequence[Rule], wrapped: bool, cautious: bool) -> Renaming:
    key, used = _all_at_once(tuple(name.split(".")), rules)
    fitting = ["_orig_mod", "mutihead_attn"]
    if key[-1:] in [("weight_g",), ("weight_v",)]:
        fitting.append(key[-1])
    if len(key) > 1 and key[-1] in ("gamma", "beta") and re.search(r"norm|^ln(_|\d|$)", key[-2], re.IGNORECASE):
        fitting.append(key[-1])
    key, built_in = _all_at_once(key, [_BUILT_IN[old] for old in (fitting[:2] if cautious else fitting)])
    if wrapped and key[:1] == ("module",):
        key = key[1:]
        built_in = (*built_in, _BUILT_IN["module"])
    if not key:
        raise InputError(f"The rules leave nothing of the key {name}.")
    return Renaming(".".join(key), (*used, *built_in))


def propose_renames(source: Shapes, model: Shapes, rename: Mapping[str, str]) -> dict[str, str]:
    """Further rules that take stray keys of ``source`` to missing tensors of the same shape."""

    def outcome(extra: Mapping[str, str]) -> dict[str, str]:
        try:
            mapping = map_keys(source, model, parse_rules({**rename, **extra}))
        except InputError:
            return {}
        return {key: to.key for key, to in mapping.items() if model.get(to.key) == source[key]}

    proposed: dict[str, str] = {}
    placed = outcome(proposed)
    given_up: set[str] = set()
    for _ in range(8):
        stray = next((key for key in source if key not in placed and key not in given_up), None)
        if stray is None:
            break
        filled = set(placed.values())
        free = [name for name in model if name not in filled and model[name] == source[stray]]
        free.sort(key=lambda name: -difflib.SequenceMatcher(None, stray, name).ratio())
        trials = [(rule, outcome(proposed | rule)) for name in free[:3] for rule in _bridges(stray, name)]
        trials = [(rule, after) for rule, after in trials if stray in after and placed.items() <= after.items()]
        if trials:
            rule, placed = max(trials, key=lambda trial: len(trial[1]))
            proposed |= rule
        else:
            given_up.add(stray)
    return proposed


def _bridges(old: str, new: str) -> Iterator[dict[str, str]]:
    """Rules that turn one key into the other, from the most general to the whole name."""
    a = old.split(".")
    b = new.split(".")
    for key in ("_orig_mod", "module", "_orig_mod"):
        a = a[1:] if a[:1] == [key] != b[:1] else a
    head = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    tail = next((i for i, (x, y) in enumerate(zip(a[::-1], b[::-1], strict=False)) if x != y), min(len(a), len(b)))
    for start, end in dict.fromkeys([(head, tail), (0, tail), (0, 0)]):
        left = a[start : len(a) - end]
        right = b[start : len(b) - end]
        if (left and right and not left[0].isdecimal()) or not start:
            yield {".".join(left): ".".join(right)}
