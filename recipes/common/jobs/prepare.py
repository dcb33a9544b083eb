"""The start-up order: model and data, weights, freezing, the optimizer and its state. Nothing is written here."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from ....core import InputError, RunningAverage, load_checkpoint
from ....core.checkpoint import Restored
from ....core.errors import some
from ....core.freezing.holds import frozen_by_user
from ....core.names import Names
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ....core.training.loop import Run
from ....core.training.options import Progress
from ....core.training.ranks import current_shard
from ....core.training.step import seed_all
from ..cli.overrides import argument
from ..config import settings
from ..config.saved import CONFIG, SourceRun
from ..config.values import changed
from ..models.layers import wrap_layers
from ..recipe import Recipe
from ..run import starting_weights
from ..schema import SPLITS, Config, KeymapConfig
from ..task import Task
from .adapting import add_adapters, sharding_layout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    task: Task
    #: The arguments of ``fit``, checked, and where it will start.
    run: Run
    #: The job's, with the steps of any gradual rule.
    config: Config
    #: The content of origin.json: which weights the run began with.
    start: dict[str, Any] | None


def prepare(
    config: Config, recipe: Recipe, checkpoint: Checkpoint | None, device: torch.device, skip_named: bool
) -> Prepared:
    if checkpoint is None:
        inherited = SourceRun.open(store.find_final(Path(config.init or config.model.name)), continued=False)
    else:
        inherited = SourceRun.open(checkpoint.folder)
    seed_all(config.seed)
    task = recipe.build(config, inherited, SPLITS)
    options = settings.fit_options(config)
    wrap_layers(task.network.layers, config.trainer)
    model = task.model.to(device)
    step = checkpoint.step if checkpoint else 0
    saved = inherited.config if checkpoint and inherited else {}
    saved_freeze = saved.get("freeze", {})

    # Selectors are checked before the weights are fetched, so that a typo costs no download.
    total = Progress().total_steps(options, task.batch_count("train"), current_shard().size)
    config = changed(config, settings.gradual_steps(config.freeze, saved_freeze.get("rules", {}), step, total))
    learned = [name for name, parameter in Names(model).parameters.items() if parameter.requires_grad]
    start = checkpoint.record(store.ORIGIN) if checkpoint else None
    if config.adapter.name == "lora":
        record = start or {"new": task.network.new_layers, "grown": task.network.grown_layers}
        head = [*record.get("new", []), *record.get("grown", [])]
        add_adapters(
            config, task, [*head, *settings.selectors(config.keymap.skip)], checkpoint.names if checkpoint else ()
        )
    of_adapters = dict.fromkeys(frozen_by_user(Names(model)), "+adapter=lora")
    freezing = settings.freezing(config.freeze, model)
    freezing.apply(step)
    optimizer = settings.optimizer(config, model)

    restored = None
    if checkpoint is not None:
        average = settings.running_average(config.average, model)
        applied = KeymapConfig(**saved.get("keymap", {}))
        if task.network.mismatched_layers and skip_named:
            applied = replace(applied, skip=[])
        has_new_patterns = config.freeze.patterns and config.freeze.patterns != saved_freeze.get("patterns")
        if has_new_patterns and (config.freeze.until or math.inf) <= step:
            fault = f"freeze.until={config.freeze.until} has passed, so freeze.patterns would freeze nothing."
            raise InputError(f"{fault} Pass freeze.until=null.")
        restored = _resume(config, applied, checkpoint, task, optimizer, average)
        random = restored.weights.skipped
    else:
        start, random = starting_weights.load(config, task.network, inherited)
        average = settings.running_average(config.average, model)
    frozen = of_adapters | freezing.at(step)
    if (stuck := [name for name in learned if name in frozen and name in random]) and not config.freeze.allow_random:
        raise InputError(
            f"{frozen[stuck[0]]} would freeze random weights: {some(stuck, 2)}.\n"
            "Load trained ones with init=PATH, or pass freeze.allow_random=true if you mean it."
        )
    grown = Names(model).tree.select(task.network.grown_layers)
    if stuck := [name for name in grown if name in frozen and not config.freeze.allow_random]:
        fault = f"{frozen[stuck[0]]} would freeze the head, which could then never learn its new tokens."
        raise InputError(f"{fault} Let it train, or pass freeze.allow_random=true if you mean it.")
    head = Names(model).tree.select([] if restored else task.network.new_layers)
    has_weights = restored or (start and start["source"] is not None)
    if (random := tuple(name for name in random if name not in head)) and has_weights:
        log.warning("keymap.skip leaves %d tensors random: %s", len(random), some(random, 3))

    data_id = f"{task.split_hash('train')}/{config.data.batch_size}/{config.seed}"
    layout = sharding_layout(config, task, freezing)
    run = Run(task, optimizer, options, freezing, average, restored, config.seed, data_id, layout)
    if not config.dry_run:  # a task may run its model here, so the weights and every check come first
        task.network.start_training(optimizer)
    return Prepared(task, run, config, start)


def _resume(
    config: Config,
    applied: KeymapConfig,
    checkpoint: Checkpoint,
    task: Task,
    optimizer: Optimizer,
    average: RunningAverage | None,
) -> Restored:
    if checkpoint.optimizer is None and "progress" in checkpoint.unpacked(checkpoint.state):
        log.warning("%s was pruned, so any further step starts the optimizer afresh.", checkpoint.folder)
    elif checkpoint.optimizer is None and CONFIG in checkpoint.files:
        fault = f"{checkpoint.folder} is an average."
        raise InputError(f"{fault} Train on from it with {argument('init', checkpoint.folder)}")
    # The key map that the checkpoint was saved under has done its work. Applied again, a skip
    # would throw away what those tensors have learned since.
    done = settings.renames(applied)
    skip = [item for item in settings.selectors(config.keymap.skip) if item not in settings.selectors(applied.skip)]
    starting_weights.refuse_outdated(task.network, skip)
    rename = {old: new for old, new in settings.renames(config.keymap).items() if done.get(old) != new}
    options: dict[str, Any] = {"rename": rename, "skip": skip, "reset_optimizer": config.trainer.reset_optimizer}
    restored = load_checkpoint(checkpoint.folder, task.model, optimizer, average=average, **options)
    log.info("Resuming %s: %s", checkpoint.folder, restored)
    return restored
