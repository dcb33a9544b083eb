"""Loading the weights that a run begins with, and recording which they were."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ....core import InputError, load_weights
from ....core.errors import Hint, located
from ....core.freezing.half_precision import exact
from ....core.freezing.lora import Update, split_adapters
from ....core.loading.weights import LoadReport
from ....core.names import Names, join
from ....core.storage import store
from ....core.storage.digests import content_digest
from ....core.storage.stored import Checkpoint
from ..config import settings
from ..config.saved import SourceRun
from ..data.revisions import dataset_commits
from ..models import hub, peft
from ..models.base import Model
from ..schema import Config, KeymapConfig
from .folder import RunFolder

log = logging.getLogger(__name__)


def load(config: Config, model: Model[Any], inherited: SourceRun | None) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Returns the record for origin.json, and the names of the tensors that are still random."""
    source = Path(config.init) if config.init else model.pretrained_weights()
    commits = _commits(config, inherited)
    if source is None:
        if config.keymap != KeymapConfig():
            raise InputError("keymap has nothing to act on: this model loads no weights. Give init=PATH.")
        names = tuple(Names(model.module).stored)
        label = f"random weights, seed {config.seed}"
        return {"start": digest(model, names), "ancestors": [], "name": label, "source": None} | commits, names
    rename = settings.renames(config.keymap)
    skip = settings.selectors(config.keymap.skip)
    refuse_outdated(model, skip)
    model.initialize_new_layers()
    report = load_into(model, source, rename, skip, model.new_layers)
    source = store.find_final(source) or source
    log.info("Weights from %s: %s", source if config.init else config.model.name, report)
    tree = Names(model.module).tree
    if random := [name for name in model.new_layers if not set(report.skipped).isdisjoint(tree.select(name))]:
        log.info("The head is new, and starts from random weights: %s", ", ".join(random))
    parent = inherited.checkpoint.record(store.ORIGIN) if inherited else None
    return {
        "start": digest(model, report.loaded),
        "ancestors": [*parent["ancestors"], parent["start"]] if parent else [],
        "name": config.init or config.model.name,
        # A run's final checkpoint is written out, since that run may go on. "" is the model's own.
        "source": str(source) if config.init else "",
        "step": inherited.checkpoint.step if inherited else 0,
        "rename": rename,
        "skip": skip,
        "new": list(model.new_layers),
        "grown": list(model.grown_layers),
        **commits,
    }, report.skipped


def _commits(config: Config, inherited: SourceRun | None) -> dict[str, Any]:
    """Those of the hub's model and datasets. A run that starts from another has that run's model."""
    name = config.model.name
    if inherited and inherited.config["model"]["name"] == name:
        commit = (inherited.checkpoint.record(store.ORIGIN) or {}).get("commit")
    else:
        commit = hub.cached_commit(name)
    return {key: found for key, found in [("commit", commit), ("datasets", dataset_commits(config.data))] if found}


def load_into(
    model: Model[Any], source: Path, rename: Mapping[str, str], skip: Sequence[str], new_layers: Sequence[str] = ()
) -> LoadReport:
    index = Names(model.module)
    adapter = source if peft.is_adapter(source) else None
    if (base := model.pretrained_weights() if adapter else source) is None:
        raise InputError(f"{source} is an adapter, and this model has no published weights to put it on.")
    tensors = model.read_weights(base)
    if new_layers:
        tensors = _body_of(tensors, index, new_layers)
    if adapter:
        tensors |= peft.read_adapter(adapter)
        new_layers = [name for name in new_layers if not tensors.keys() >= set(index.tree.select(name))]
    for name in model.unused_tensors:
        if name not in index.stored:
            tensors.pop(name, None)
        elif not any(key.endswith(name.rpartition(".")[2]) for key in tensors):
            tensors[name] = index.stored[name]
    with located(str(source)):
        return load_weights(model.module, tensors, rename, [*skip, *new_layers])


def reload(model: Model[Any], checkpoint: Checkpoint, wanted_by: str) -> tuple[Path, dict[str, Any]]:
    """Load the weights that the checkpoint's run began with. A layer that started afresh stays as it is."""
    record = checkpoint.record(store.ORIGIN)
    source = record and record["source"]
    if source == "":
        commit = record.get("commit")
        source = hub.fetch_weights(record["name"], commit) if commit else model.pretrained_weights()
    if not source:
        raise InputError(f"{wanted_by} needs the starting weights, and {checkpoint.folder} started from random ones.")
    source = Path(source)
    if (
        source.name == "averaged"
        and (earlier := RunFolder(source.parent).earlier_average(record.get("step", 0))).exists()
    ):
        source = earlier
    if not source.exists():
        raise InputError(
            f"{wanted_by} needs the starting weights of {checkpoint.folder}, and {source} is gone. Put it back."
        )
    report = load_into(model, source, record["rename"], record["skip"], record.get("new", ()))
    if digest(model, report.loaded) != record["start"]:
        raise InputError(f"{source} no longer holds the weights that {checkpoint.folder} started from.")
    return source, record


def config_of(weights: Path) -> Mapping[str, Any] | None:
    stored = SourceRun.open(weights if store.is_checkpoint(weights) else None)
    return stored.config if stored else None


def digest(model: Model[Any], names: Sequence[str]) -> str:
    """The same with an adapter as with that adapter merged in."""
    index = Names(model.module)
    loaded = {index.main_stored(name): index.stored[name] for name in names if name not in model.unused_tensors}
    tensors, adapters = split_adapters(loaded)
    for path, update in adapters.items():  # on the CPU, as a load merges it
        weight = join(path, "weight")
        tensors[weight] = Update(*(tensor.cpu() for tensor in update)).added_to(exact(tensors[weight]).cpu())
    return content_digest(tensors)


def _body_of(tensors: Mapping[str, Any], index: Names, new_layers: Sequence[str]) -> dict[str, Any]:
    """Without the heads that they were trained with. A bare body's keys get the prefix that it has in this model."""
    children = {name.partition(".")[0] for name in index.stored}
    if not any(key.partition(".")[0] in children for key in tensors):
        tensors = {join(getattr(index.modules[""], "base_model_prefix", ""), key): t for key, t in tensors.items()}
    new = set(index.tree.select(new_layers))
    body = {name.partition(".")[0] for name in index.stored if name not in new}
    return {key: tensor for key, tensor in tensors.items() if key.partition(".")[0] in body and key not in new}


def refuse_outdated(model: Model[Any], skip: Sequence[str]) -> None:
    """Rows learned for one tokenizer would load without complaint under another of the same size."""
    index = Names(model.module)
    skipped = index.with_aliases(name for selector in skip for name in index.tree.find(selector))
    if not skipped.issuperset(index.tree.select(model.mismatched_layers)):
        raise InputError(
            "These weights were trained with another tokenizer, so their vocabulary layers do not fit this one. "
            "Leave the tokenizer as it was, or start those layers afresh: pass ",
            Hint("skip", [*skip, *model.mismatched_layers]),
        )
