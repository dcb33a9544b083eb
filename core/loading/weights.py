"""Strict loading of weights into a model, through the key map."""

import copy
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ..errors import Hint, InputError, located, some
from ..freezing.half_precision import assign, exact
from ..freezing.holds import accept_changes
from ..freezing.lora import TENSORS, B, Update, adapted_layers, split_adapters
from ..names import EXTRA_STATE, Names, join
from ..selectors import NameTree, Selectors, as_selectors, cover
from ..storage import store
from ..storage.lazy import LazyTensor, in_memory
from ..storage.store import PathLike
from .keymap import Rule, check_rules, log_renames, map_keys, parse_rules, propose_renames, route_keys
from .module_state import restore_added_state
from .reader import open_weights

log = logging.getLogger(__name__)


class MisfitError(InputError):
    """A tensor of the source has another shape or type than the model's."""


@dataclass(frozen=True)
class LoadReport:
    """``loaded`` and ``skipped`` name the model's tensors; ``renamed`` and ``ignored`` the source's keys."""

    loaded: tuple[str, ...]
    renamed: Mapping[str, str]
    skipped: tuple[str, ...]
    ignored: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"{len(self.loaded)} loaded, {len(self.renamed)} renamed, "
            f"{len(self.skipped)} left as they were, {len(self.ignored)} ignored"
        )


class LoadPlan:
    """A load that has passed every check. Nothing changes until ``apply``."""

    def __init__(
        self, index: Names, tensors: Mapping[str, Tensor], rename: Mapping[str, str] | None, skip: Selectors
    ) -> None:
        self._index = index
        self._rules = parse_rules(rename)
        extras = map_keys([key for key in tensors if key.endswith(EXTRA_STATE)], index.stateful(), self._rules)
        self._extras = {to.key: in_memory(tensors[key]) for key, to in extras.items()}
        self._tensors, adapters = split_adapters({key: value for key, value in tensors.items() if key not in extras})
        self._skip = as_selectors(skip)
        added = index.added_state()
        self._skipped, unwanted = self._resolve_skips(added)
        wanted_keys = [key for key in self._tensors if key not in unwanted]
        self._mapping = map_keys(wanted_keys, [*index.stored, *added], self._rules)
        # A module's own state is left as it is where skip names it, or one of the module's tensors.
        untouched = {name.rpartition(".")[0] for name in self._skipped if name not in added}
        left = self._skipped | {key for key in added if key.rpartition(".")[0] in untouched}
        self._added = {key: value for key, value in self._take_added_state(added).items() if key not in left}
        self._lacking = [key for key in added if key not in self._added and key not in left]
        #: Source key -> model name, for the keys that will be loaded.
        wanted = index.stored.keys() - self._skipped
        self.routes = {key: to.key for key, to in self._mapping.items() if to.key in wanted}
        #: The adapted layers of the model that get no adapter from the source, and so start with an empty one.
        self._blank = set(adapted_layers(index))
        self._merged = [path for path, stored in adapters.items() if self._place_adapter(path, Update(*stored))]
        self._check(rename or {})
        check_rules([self._mapping, extras], self._rules, model_names=index.stored)

    def apply(self) -> LoadReport:
        log_renames(self._mapping)
        # A source that is the model's own state_dict must not be overwritten while it is read.
        own = {tensor.untyped_storage().data_ptr() for tensor in self._index.stored.values()}
        values = {name: self._tensors[key] for key, name in self.routes.items()}
        held = {name: value for name, value in values.items() if not isinstance(value, LazyTensor)}
        values |= {name: value.clone() for name, value in held.items() if value.untyped_storage().data_ptr() in own}
        blank = {join(path, B) for path in self._blank} - self._skipped
        self._write(values | {name: torch.zeros_like(self._index.stored[name]) for name in blank})
        accept_changes(self._index, self._index.stored)
        if self._merged:
            log.info("The adapters of %d layers were merged into their weights.", len(self._merged))
        for key, module in self._index.stateful().items():
            tensors = self._index.tree.find(key.rpartition(".")[0] or "**")
            if key in self._extras and self._skipped.isdisjoint(tensors):
                module.set_extra_state(self._extras[key])
        unloaded = self._skipped | self._of_blank_adapters()
        return LoadReport(
            loaded=tuple(name for name in self._index.stored if name not in unloaded),
            renamed={key: name for key, name in self.routes.items() if key != name},
            skipped=tuple(name for name in self._index.stored if name in self._skipped),
            ignored=tuple(key for key in self._tensors if key not in self.routes),
        )

    @torch.no_grad()
    def _write(self, values: Mapping[str, Tensor]) -> None:
        """Whether a module takes its own state back shows only by trying, so that case keeps a copy to go back to."""
        index = self._index
        earlier = {name: exact(index.stored[name]).to("cpu", copy=True) for name in values} if self._added else {}
        added = index.added_state() if self._added else {}
        earlier_state = {key: v.clone() if isinstance(v, Tensor) else copy.copy(v) for key, v in added.items()}
        for name, value in values.items():
            assign(index.stored[name], in_memory(value))
        if self._added and (refused := restore_added_state(index, self._added)):
            for name, value in earlier.items():
                assign(index.stored[name], value)
            restore_added_state(index, earlier_state)
            raise InputError(
                f"The model did not take back {some(refused)}, so nothing was loaded. Give their module a "
                "_load_from_state_dict, or leave them out: pass ",
                Hint("skip", [*self._skip, *refused]),
            )

    def _take_added_state(self, added: Mapping[str, Any]) -> dict[str, Any]:
        """Move what modules have added by themselves out of the tensors."""
        owners = self._index.self_saving()
        strays = {key: to.key for key, to in self._mapping.items() if to.key not in self._index.stored}
        found = {key: name for key, name in strays.items() if name in added or name.rpartition(".")[0] in owners}
        self._mapping = {key: to for key, to in self._mapping.items() if key not in found}
        if odd := [str(key) for key in self._mapping if not isinstance(self._tensors[key], Tensor)]:
            raise InputError(f"These entries are not tensors: {some(odd)}. Pass the state dict itself, or a path.")
        return {name: in_memory(self._tensors.pop(key)) for key, name in found.items()}

    def _place_adapter(self, source: str, update: Update) -> bool:
        """It goes to the model's adapter if that has its rank and scale. True if it is merged into the weight."""
        weight = join(source, "weight")
        if weight not in self._tensors:
            raise InputError(f"The source has an adapter for {source}, and no weight of that layer to put it on.")
        if weight not in self.routes:
            return False
        path = self.routes[weight].rpartition(".")[0]
        own = [self._index.stored.get(join(path, name)) for name in TENSORS]
        if own[0] is None or own[2] is None or (own[0].shape, float(own[2])) != (update.a.shape, float(update.scale)):
            target = exact(self._index.stored[self.routes[weight]])
            self._tensors[weight] = _merged(self._tensors[weight], update, target.dtype)
            return True
        self._blank.discard(path)
        for name, tensor in zip(TENSORS, (update.a, update.b, update.scale), strict=True):
            if join(path, name) not in self._skipped:
                self._tensors[join(source, name)] = tensor
                self.routes[join(source, name)] = join(path, name)
        return False

    def _of_blank_adapters(self) -> set[str]:
        return {join(path, name) for path in self._blank for name in TENSORS}

    def _resolve_skips(self, added: Collection[str]) -> tuple[set[str], set[str]]:
        """The model's names, and the source's keys, that ``skip`` takes out of the load."""
        index = self._index
        source = NameTree(self._tensors)
        skipped: set[str] = set()
        unwanted: set[str] = set()
        named: set[str] = set()
        shared: list[str] = []
        for selector in self._skip:
            names = index.tree.find(selector)
            keys = source.find(selector)
            own_state = NameTree(added).find(selector)
            if not (names or keys or own_state):
                advice = index.tree.advice(selector)
                raise InputError(Hint("skip", [selector]), f" matches no tensor of the model or the source.{advice}")
            skipped |= index.with_aliases(names).union(own_state)
            named.update(names)
            if names:
                shared += keys
            else:
                unwanted.update(keys)
        # A tie goes by its first name: skipping an embedding takes the output layer along, but not the other way.
        mains = {index.aliases[name][0]: name for name in sorted(named)}
        if unasked := [main for main in mains if main not in named]:
            raise InputError(
                f"{mains[unasked[0]]} is tied to {unasked[0]}, which skip would leave unloaded too. "
                "Narrow the selector to load both, or to leave both as they are, pass ",
                Hint("skip", [*self._skip, *unasked]),
            )
        # A key that a rule takes elsewhere is wanted there, though its old name is reused.
        landings = route_keys(shared, index.stored, self._rules)
        return skipped, unwanted | {key for key, to in landings.items() if to.key not in index.stored}

    def _check(self, rename: Mapping[str, str]) -> None:
        index = self._index
        tensors = self._tensors
        filled = index.with_aliases(self.routes.values()) | self._of_blank_adapters()
        missing = [name for name in index.stored if name not in filled and name not in self._skipped] + self._lacking
        unexpected = [key for key, to in self._mapping.items() if to.key not in index.stored]
        faults = {name: _misfit(tensors[key], exact(index.stored[name])) for key, name in self.routes.items()}
        misfits = {name: fault for name, fault in faults.items() if fault}
        if missing or unexpected or misfits:
            raise self._mismatch(missing, unexpected, misfits, rename)
        first: dict[str, str] = {}
        for key, name in self.routes.items():
            other = first.setdefault(index.aliases[name][0], key)
            if not _same(tensors[other], tensors[key]):
                raise InputError(
                    f"{other} and {key} differ, but the model ties them into one tensor. "
                    "Untie them in the model, or remove one from the source."
                )

    def _mismatch(
        self, missing: list[str], unexpected: list[str], misfits: dict[str, str], rename: Mapping[str, str]
    ) -> InputError:
        pieces: list[str | Hint] = ["The weights do not fit the model, so nothing was loaded."]
        for label, items in [("Missing", missing), ("Unexpected", unexpected)]:
            pieces += [f"\n{label} ({len(items)}): {some(items)}"] if items else []
        if misfits:
            pieces += [f"\nAnother shape or type ({len(misfits)}): {some(f'{n} {m}' for n, m in misfits.items())}"]
        if missing and unexpected:
            source = {key: tuple(self._tensors[key].shape) for key in self._mapping}
            model = {name: tuple(tensor.shape) for name, tensor in self._index.stored.items()}
            if proposed := propose_renames(source, model, rename):
                pieces += ["\nIf a layer was renamed, pass ", Hint("rename", {**rename, **proposed})]
        unloaded = [*missing, *misfits]
        mains = [self._index.aliases[name][0] for name in misfits]
        skip = cover([*unloaded, *mains], self._index.stored) + cover(unexpected, self._mapping)
        if len(skip) <= 12 and self.routes:
            pieces += ["\nTo leave them out, pass ", Hint("skip", list(dict.fromkeys([*self._skip, *skip])))]
        elif len(pieces) <= 4:
            pieces += ["\nAre these the weights of this model?"]
        return (MisfitError if misfits else InputError)(*pieces)


def _merged(weight: Tensor, update: Update, dtype: torch.dtype) -> Tensor:
    wide = torch.promote_types(weight.dtype, dtype)  # in a narrower type than the model's, it would lose a small update

    def merge() -> Tensor:
        return update.added_to(in_memory(weight).to(wide))

    return LazyTensor(weight.shape, wide, merge) if isinstance(weight, LazyTensor) else merge()


def _misfit(value: Tensor, target: Tensor) -> str:
    if nn.parameter.is_lazy(target):
        return "is lazy, and has no shape until the model has run once"
    if target.is_meta or value.is_meta:
        return "is on the meta device, which holds no values"
    if value.shape != target.shape:
        return f"has shape {list(value.shape)} in the source and {list(target.shape)} in the model"
    if not torch.can_cast(value.dtype, target.dtype) or (target.is_floating_point() > value.is_floating_point()):
        return f"is {value.dtype} in the source and {target.dtype} in the model"
    if any(stride == 0 and size > 1 for size, stride in zip(target.shape, target.stride(), strict=True)):
        return "is an expanded view in the model, which cannot be written to"
    if target.dtype == torch.float16 != value.dtype and value.to(target.dtype).isinf().sum() > value.isinf().sum():
        return "has values too large for the model's float16"
    return ""


def _same(a: Tensor, b: Tensor) -> bool:
    return a is b or bool(((a == b) | (a.isnan() & b.isnan())).all())


def load_weights(
    model: nn.Module,
    source: PathLike | Mapping[str, Tensor],
    rename: Mapping[str, str] | None = None,
    skip: Selectors = (),
) -> LoadReport:
    """Load a weight file or a state dict, strictly. A failed load changes nothing.

    ``skip`` selects tensors of the model to leave as they are, and keys of the source to ignore.
    """
    if isinstance(source, Mapping):
        if odd := [str(key) for key in source if not isinstance(key, str)]:
            raise InputError(f"These keys are not names: {some(odd)}. Pass the state dict itself, or a path.")
        return LoadPlan(Names(model), source, rename, skip).apply()
    tensors = open_weights(store.as_path(source))
    with located(os.fspath(source)):
        return LoadPlan(Names(model), tensors, rename, skip).apply()


def accept_legacy_keys(model: nn.Module, rename: Mapping[str, str] | None = None) -> RemovableHandle:
    """Give the model's own ``load_state_dict`` the key map, until ``remove()`` is called on the result."""
    handle: RemovableHandle = model.register_load_state_dict_pre_hook(partial(_rename_in_place, parse_rules(rename)))
    return handle


def _rename_in_place(rules: Sequence[Rule], module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    # torch hands its hooks a copy, so the caller's dict is untouched.
    keys = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
    mapping = map_keys(keys, module.state_dict(), rules)
    log_renames(mapping)
    state.update({prefix + to.key: state.pop(prefix + key) for key, to in mapping.items() if to.rules})
