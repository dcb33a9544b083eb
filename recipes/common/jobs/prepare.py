"""A training job's start-up: model and data, adapters, freezing, device, optimizer, weights. Nothing is written."""

import json
import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from ....core import FitPlan, InputError, RunningAverage, load_checkpoint
from ....core.checkpoint import Restored
from ....core.errors import some
from ....core.names import Names
from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ....core.training.ranks import current_shard
from ....core.training.step import seed_all
from ..cli.job import Job
from ..cli.overrides import argument
from ..config import settings
from ..config.saved import CONFIG, NOTES, SourceRun, to_yaml
from ..config.values import changed
from ..models.layers import wrap_layers
from ..recipe import Recipe
from ..run import starting_weights
from ..schema import SPLITS, Config, KeymapConfig
from ..task import Task
from .adapting import add_adapters, never_trained, sharding_plan
from .memory import move_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    task: Task
    plan: FitPlan
    #: The job's, with the steps of any gradual rule.
    config: Config
    #: The content of origin.json: which weights the run began with.
    start: dict[str, Any] | None
    #: The content of run.json: the run's recipe and experiment, the hashes of its scored data, and its first scores.
    notes: dict[str, Any]

    @property
    def has_starting_weights(self) -> bool:
        return (self.start or {}).get("source") is not None

    def is_scored_on(self, split_hash: object, name: str) -> bool:
        """Whether a split, or a set such as "test/calls", still has the data that a stored score was taken on."""
        split = name.partition("/")[0]
        return bool(self.task.batch_count(split)) and split_hash == self.task.split_hash(split)

    def files(self) -> dict[str, bytes]:
        """What each checkpoint keeps beside the weights."""
        records = {NOTES: self.notes, store.ORIGIN: self.start}
        own = {name: json.dumps(record).encode() for name, record in records.items() if record}
        return {CONFIG: to_yaml(self.config).encode(), **own, **self.task.network.files()}


def prepare(config: Config, recipe: Recipe, job: Job, checkpoint: Checkpoint | None, device: torch.device) -> Prepared:
    """``checkpoint`` is the one that is resumed."""
    folder = checkpoint.folder if checkpoint else store.find_final(Path(config.init or config.model.name))
    inherited = SourceRun.open(folder, continued=checkpoint is not None)
    resumed = inherited if checkpoint else None
    notes = _notes(resumed, job)
    saved = resumed.config if resumed else {}
    step = checkpoint.step if checkpoint else 0
    start = checkpoint.record(store.ORIGIN) if checkpoint else None

    seed_all(config.seed)
    task = recipe.build(config, inherited, SPLITS)
    model = task.model
    wrap_layers(task.network.layers, config.trainer)
    learned = [name for name, parameter in Names(model).parameters.items() if parameter.requires_grad]

    # Selectors are checked before the weights are fetched, so that a typo costs no download.
    options = settings.fit_options(config)
    total = options.total_steps(task.batch_count("train"), current_shard().size)
    saved_rules = saved.get("freeze", {}).get("rules", {})
    config = changed(config, settings.gradual_steps(config.freeze, saved_rules, step, total))
    frozen_by_adapters = add_adapters(config, task, start, checkpoint.names if checkpoint else ())
    freezing = settings.freezing(config.freeze, model)
    freezing.apply(step)
    sharding = sharding_plan(config, task, freezing)
    fixed = set() if sharding else never_trained(model, freezing)
    move_model(model, device, config.trainer.precision, _never_updated(fixed, checkpoint) if checkpoint else fixed)
    optimizer = settings.optimizer(config, model)

    restored = None
    if checkpoint:
        average = settings.running_average(config, model)
        restored = _resume(config, saved, job, checkpoint, task, optimizer, average)
        random = restored.weights.skipped
    else:
        start, random = starting_weights.load(config, task.network, inherited)
        average = settings.running_average(config, model)
    if not config.freeze.allow_random:
        frozen = dict.fromkeys(frozen_by_adapters, "+adapter=lora") | freezing.at(step)
        _refuse_frozen_random(task, frozen, [name for name in learned if name in random])

    data_id = f"{task.split_hash('train')}/{config.data.batch_size}/{config.seed}"
    plan = FitPlan(task, optimizer, options, freezing, average, restored, config.seed, data_id, sharding)
    prepared = Prepared(task, plan, config, start, notes)
    head = Names(model).tree.select([] if restored else task.network.new_layers)
    if (skipped := [name for name in random if name not in head]) and (restored or prepared.has_starting_weights):
        log.warning("keymap.skip leaves %d tensors random: %s", len(skipped), some(skipped, 3))
    if not config.dry_run:  # a task may run its model here, so the weights and every check come first
        task.network.start_training(optimizer)
    return prepared


def _notes(resumed: SourceRun | None, job: Job) -> dict[str, Any]:
    named = job.settings().get("experiment")
    notes = {"experiment": named, **(resumed.notes if resumed else {})}
    if resumed and named not in (None, notes["experiment"]):
        raise InputError(
            f"A resume cannot switch to the experiment {named}. Give the keys to change, "
            f"or start that experiment from these weights with {argument('init', resumed.checkpoint.folder)}"
        )
    return notes | {"recipe": job.task}


def _never_updated(names: set[str], checkpoint: Checkpoint) -> set[str]:
    """Without those that trained before the resume: their optimizer state and their average need fp32."""
    with_state = checkpoint.optimizer["state"] if checkpoint.optimizer else ()
    return names.intersection(checkpoint.frozen).difference(with_state, checkpoint.lazy_tensors(store.AVERAGE))


def _resume(
    config: Config,
    saved: Mapping[str, Any],
    job: Job,
    checkpoint: Checkpoint,
    task: Task,
    optimizer: Optimizer,
    average: RunningAverage | None,
) -> Restored:
    """``saved`` is the checkpoint's config."""
    freeze = config.freeze
    has_new_patterns = freeze.patterns and freeze.patterns != saved.get("freeze", {}).get("patterns")
    if has_new_patterns and (freeze.until or math.inf) <= checkpoint.step:
        fault = f"freeze.until={freeze.until} has passed, so freeze.patterns would freeze nothing."
        raise InputError(f"{fault} Pass freeze.until=null.")
    if checkpoint.optimizer is None and "progress" in checkpoint.unpacked(checkpoint.state):
        log.warning("%s was pruned, so any further step starts the optimizer afresh.", checkpoint.folder)
    elif checkpoint.optimizer is None and CONFIG in checkpoint.files:
        fault = f"{checkpoint.folder} is an average."
        raise InputError(f"{fault} Train on from it with {argument('init', checkpoint.folder)}")

    # The key map that the checkpoint was saved under has done its work. Applied again, a skip
    # would throw away what those tensors have learned since.
    applied = KeymapConfig(**saved.get("keymap", {}))
    if task.network.mismatched_layers and job.names("keymap.skip"):
        applied = replace(applied, skip=[])
    skip = [item for item in settings.selectors(config.keymap.skip) if item not in settings.selectors(applied.skip)]
    done = settings.renames(applied)
    rename = {old: new for old, new in settings.renames(config.keymap).items() if done.get(old) != new}
    starting_weights.refuse_outdated(task.network, skip)
    options: dict[str, Any] = {"rename": rename, "skip": skip, "reset_optimizer": config.trainer.reset_optimizer}
    restored = load_checkpoint(checkpoint.folder, task.model, optimizer, average=average, **options)
    log.info("Resuming %s: %s", checkpoint.folder, restored)
    return restored


def _refuse_frozen_random(task: Task, frozen: Mapping[str, str], random: Collection[str]) -> None:
    """``frozen`` has the rule that freezes each name."""
    if stuck := [name for name in random if name in frozen]:
        raise InputError(
            f"{frozen[stuck[0]]} would freeze random weights: {some(stuck, 2)}.\n"
            "Load trained ones with init=PATH, or pass freeze.allow_random=true if you mean it."
        )
    if stuck := [name for name in Names(task.model).tree.select(task.network.grown_layers) if name in frozen]:
        fault = f"{frozen[stuck[0]]} would freeze the head, which could then never learn its new tokens."
        raise InputError(f"{fault} Let it train, or pass freeze.allow_random=true if you mean it.")
