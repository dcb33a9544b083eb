"""Loading the weights that a run begins with, and recording which they were."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ....core import InputError, load_weights, read_weights
from ....core.errors import Fix, located
from ....core.loading.weights import LoadReport
from ....core.names import Names
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ....core.storage.writing import content_digest
from ..config import settings
from ..config.saved import Inherited
from ..recipe import RecipeTask
from ..schema import Config, KeymapConfig

log = logging.getLogger(__name__)


def load(config: Config, task: RecipeTask, inherited: Inherited | None) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Returns the record for origin.json, and the names of the tensors that are still random."""
    source = Path(config.init) if config.init else task.pretrained_weights()
    if source is None:
        if config.keymap != KeymapConfig():
            raise InputError("keymap has nothing to act on: this model loads no weights. Give init=PATH.")
        names = tuple(Names(task.model).stored)
        label = f"random weights, seed {config.seed}"
        return {"start": digest(task, names), "ancestors": [], "name": label, "source": None}, names
    rename = settings.renames(config.keymap)
    skip = settings.selectors(config.keymap.skip)
    refuse_outdated(task, skip)
    report = load_into(task, source, rename, skip)
    source = store.find_final(source) or source
    log.info("Weights from %s: %s", source if config.init else config.model.name, report)
    parent = inherited.checkpoint.record(store.ORIGIN) if inherited else None
    return {
        "start": digest(task, report.loaded),
        "ancestors": [*parent["ancestors"], parent["start"]] if parent else [],
        "name": config.init or config.model.name,
        # A run's final checkpoint is written out, since that run may go on. "" is the model's own.
        "source": str(source) if config.init else "",
        "step": inherited.checkpoint.step if inherited else 0,
        "rename": rename,
        "skip": skip,
    }, report.skipped


def load_into(task: RecipeTask, source: Path, rename: Mapping[str, str], skip: Sequence[str]) -> LoadReport:
    ours = store.find_final(source)
    tensors = read_weights(source) if ours is None else Checkpoint.open(ours).state_dict()
    own = Names(task.model).stored
    for name in task.optional:
        if name not in own:
            tensors.pop(name, None)
        elif not any(key.endswith(name.rpartition(".")[2]) for key in tensors):
            tensors[name] = own[name]
    with located(str(source)):
        return load_weights(task.model, tensors, rename, skip)


def digest(task: RecipeTask, names: Sequence[str]) -> str:
    index = Names(task.model)
    return content_digest({index.main_stored(name): index.stored[name] for name in names if name not in task.optional})


def refuse_outdated(task: RecipeTask, skip: Sequence[str]) -> None:
    """Rows learned for one tokenizer would load without complaint under another of the same size."""
    index = Names(task.model)
    skipped = index.with_aliases(name for selector in skip for name in index.tree.find(selector))
    if not skipped.issuperset(index.tree.select(task.outdated)):
        raise InputError(
            "These weights were trained with another tokenizer, so their vocabulary layers do not fit this one. "
            "Leave the tokenizer as it was, or start those layers afresh: pass ",
            Fix("skip", [*skip, *task.outdated]),
        )
