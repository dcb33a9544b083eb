"""Saving and restoring a model and its optimizer, by name."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor, nn
from torch.optim import Optimizer

from .errors import Hint, InputError, located, require_int
from .freezing.holds import frozen_names
from .loading.module_state import module_state
from .loading.weights import LoadPlan, LoadReport, MisfitError
from .names import Names
from .optim import optim_state
from .optim.model_check import check_model
from .optim.torch_schedulers import export_scheduled_lrs, restore_scheduled_lrs
from .selectors import Selectors
from .storage import store
from .storage.packing import pack, unpack
from .storage.store import PathLike
from .storage.stored import Checkpoint, Contents
from .storage.writing import write_checkpoint

log = logging.getLogger(__name__)


class Average(Protocol):
    """What a checkpoint needs of a ``RunningAverage``."""

    kind: str

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]: ...

    def restore(self, counts: Mapping[str, Any] | None, tensors: Mapping[str, Tensor], step: int) -> None: ...

    def refuse_while_applied(self) -> None: ...


@dataclass(frozen=True)
class Restored:
    """What ``load_checkpoint`` did.

    Optimizer state was ``kept`` for parameters that train and have it, is ``fresh`` for those that
    train and have none, is ``parked`` for frozen ones, and was ``dropped`` for saved names that
    have no place now. ``frozen`` is what was frozen at the save, under the present names.
    """

    folder: Path
    step: int
    state: dict[str, Any]
    weights: LoadReport
    frozen: tuple[str, ...]
    kept: tuple[str, ...]
    fresh: tuple[str, ...]
    parked: tuple[str, ...]
    dropped: tuple[str, ...]
    #: The kind of the checkpoint's running average, and the ``average`` that the load was given.
    stored_average: str | None = None
    average: Average | None = None

    def __str__(self) -> str:
        return (
            f"step {self.step}; weights: {self.weights}; optimizer state: {len(self.kept)} kept, "
            f"{len(self.fresh)} fresh, {len(self.parked)} parked, {len(self.dropped)} dropped"
        )


def save_checkpoint(
    folder: PathLike,
    model: nn.Module,
    optimizer: Optimizer | None = None,
    *,
    average: Average | None = None,
    step: int = 0,
    state: Mapping[str, Any] | None = None,
    files: Mapping[str, bytes] | None = None,
) -> Path:
    """Write a checkpoint folder, whole or not at all, in place of any checkpoint of that name.

    ``state`` is any nest of tensors and plain values. ``files`` are stored beside them by name.
    """
    path = store.as_path(folder)
    index = Names(model)
    require_int("step", step, 0)
    for name in files or {}:
        if name in store.RESERVED or name in ("", "..") or Path(name).name != name:
            raise InputError(f"A checkpoint cannot hold a file named {name!r}. Use another plain file name.")
    frozen = frozen_names(index)
    check_model(index, saving=True)
    tensors: dict[str, dict[str, Tensor]] = {name: {} for name in sorted(store.RESERVED - {store.META})}
    for name, tensor in index.unique().items():
        tensors[store.FROZEN if name in frozen else store.WEIGHTS][name] = tensor
    packed_state = pack(dict(state or {}), "state", tensors[store.STATE])
    counts = None
    optimizer_record: dict[str, Any] | None = None
    if average is not None:
        counts, tensors[store.AVERAGE] = average.export()
    if optimizer is not None:
        packed = {
            name: pack(own, name, tensors[store.PARKED if name in frozen else store.OPTIMIZER])
            for name, own in optim_state.export_state(index, optimizer).items()
        }
        optimizer_record = {"class": type(optimizer).__name__, "state": packed}
        if rates := export_scheduled_lrs(index, optimizer, packed_state):
            optimizer_record["rates"] = rates
    contents = Contents(
        step=step,
        names=list(index.stored),
        aliases={name: main for name in index.stored if (main := index.main_stored(name)) != name},
        frozen=[name for name in index.stored if name in frozen],
        parts=index.tree.parts,
        state=packed_state,
        modules=pack(module_state(index), "modules", tensors[store.STATE]),
        optimizer=optimizer_record,
        average=counts,
    )
    used = {name: content for name, content in tensors.items() if content or name == store.WEIGHTS}
    write_checkpoint(path, contents, used, files or {})
    return path


def load_checkpoint(
    folder: PathLike,
    model: nn.Module,
    optimizer: Optimizer | None = None,
    *,
    average: Average | None = None,
    rename: Mapping[str, str] | None = None,
    skip: Selectors = (),
    reset_optimizer: bool = False,
) -> Restored:
    """Restore weights, optimizer state and a running average. A failed load changes nothing.

    The optimizer keeps its own groups and options, and the model its own frozen set. A folder of
    checkpoints, or a run folder, stands for its newest.
    """
    path = store.as_path(folder)
    found = store.find_checkpoint(path)
    if found is None:
        fault = "is not a Frostline checkpoint; load_weights reads others" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}.")
    stored = Checkpoint.open(found)
    index = Names(model)
    stored.verify()
    if average is not None:
        average.refuse_while_applied()
    weights = stored.state_dict()
    with located(str(found)):
        try:
            plan = LoadPlan(index, weights, rename, skip)
        except MisfitError as error:
            note = "\nA skipped tensor starts afresh, with its optimizer state. On its own, "
            raise InputError(
                *error.pieces, note, Hint("reset_optimizer", True), " resets only the optimizer."
            ) from None
        sources = {index.aliases[name][0]: stored.stored_as(key) for key, name in plan.routes.items()}
        state_plan = optim_state.StatePlan()
        if optimizer is not None:
            state_plan = _plan_optimizer_state(stored, index, optimizer, sources, reset_optimizer)
    report = plan.apply()
    if optimizer is not None:
        optim_state.apply_state(index, optimizer, state_plan)
    if optimizer is not None and stored.optimizer and not reset_optimizer:
        restore_scheduled_lrs(index, optimizer, stored.optimizer.get("rates", ()), sources, stored.state)
    if average is not None:
        _restore_average(stored, index, average, sources)
    elif optimizer is not None and stored.average:
        log.warning("The checkpoint's running average (%s) is not carried on.", stored.average["kind"])
    return Restored(
        folder=found,
        step=stored.step,
        state=stored.unpacked(stored.state),
        weights=report,
        frozen=tuple(plan.routes[key] for key in stored.frozen if key in plan.routes),
        stored_average=stored.average["kind"] if stored.average else None,
        average=average,
        **{fate: tuple(getattr(state_plan, fate)) for fate in ("kept", "fresh", "parked", "dropped")},
    )


def _plan_optimizer_state(
    stored: Checkpoint, index: Names, optimizer: Optimizer, sources: Mapping[str, str], reset: bool
) -> optim_state.StatePlan:
    saved = stored.optimizer
    present = type(optimizer).__name__
    if reset or saved is None:
        plan = optim_state.plan_state(index, optimizer, {}, sources)
        plan.dropped = list(saved["state"]) if saved else []
        return plan
    if saved["class"] != present:
        raise optim_state.cannot_carry_over(f"It holds the state of {saved['class']}, which {present} cannot use.")
    tensors = stored.tensors(store.OPTIMIZER, store.PARKED)
    states = {name: unpack(packed, tensors.__getitem__) for name, packed in saved["state"].items()}
    return optim_state.plan_state(index, optimizer, states, sources)


def _restore_average(stored: Checkpoint, index: Names, average: Average, sources: Mapping[str, str]) -> None:
    counts = stored.average
    if counts is None or counts["kind"] != average.kind:
        log.warning("The checkpoint has no %s average, so one starts at step %d.", average.kind, stored.step)
        average.restore(None, {}, stored.step)
        return
    saved = stored.tensors(store.AVERAGE)
    blocks = ("", store.EARLIER)
    names = [(block + index.main_stored(name), block + key) for name, key in sources.items() for block in blocks]
    average.restore(counts, {name: saved[key] for name, key in names if key in saved}, stored.step)
