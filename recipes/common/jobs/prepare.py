"""The start-up order: model and data, weights, freezing, optimizer, moments. Nothing is written here."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from ....core import FitOptions, FreezeSchedule, InputError, RunningAverage, load_checkpoint
from ....core.checkpoint import Restored
from ....core.errors import some
from ....core.names import Names
from ....core.storage import store
from ....core.training.options import Progress
from ....core.training.ranks import current_shard
from ....core.training.start import check_start, starting_point
from ....core.training.step import seed_all
from ..cli.overrides import argument
from ..config import settings
from ..recipe import BuildTask, Inherited, RecipeTask
from ..run import starting_weights
from ..run.folder import CONFIG
from ..run.origin import read_config
from ..schema import SPLITS, Config, KeymapConfig

log = logging.getLogger(__name__)


@dataclass
class Prepared:
    task: RecipeTask
    optimizer: Optimizer
    freezing: FreezeSchedule
    average: RunningAverage | None
    options: FitOptions
    restored: Restored | None
    #: The content of origin.json: which weights the run began with.
    start: dict[str, Any] | None
    #: True where this job has loaded weights to begin with.
    pretrained: bool
    data_id: str
    step: int
    total: int


def prepare(
    config: Config, build: BuildTask, checkpoint: store.Stored | None, device: torch.device, skip_named: bool
) -> Prepared:
    inherited = _inherited(config, checkpoint)
    seed_all(config.seed)
    task, options = build(config, inherited, SPLITS), settings.fit_options(config)
    model, step = task.model.to(device), checkpoint.step if checkpoint else 0
    batches, ranks = task.batch_count("train"), current_shard().size
    saved = inherited.config if checkpoint and inherited else {}

    # Selectors are checked before the weights are fetched, so that a typo costs no download.
    saved_rules = saved.get("freeze", {}).get("rules", {})
    settings.fix_gradual_steps(config.freeze, saved_rules, step, Progress().total_steps(options, batches, ranks))
    learned = [name for name, parameter in Names(model).parameters.items() if parameter.requires_grad]
    freezing = settings.freezing(config.freeze, model)
    freezing.apply(step)
    optimizer = settings.optimizer(config, model)

    restored = None
    if checkpoint is not None:
        average = settings.running_average(config.average, model)
        applied = KeymapConfig(**saved.get("keymap", {}))
        if task.outdated and skip_named:
            applied.skip = []
        if (
            config.freeze.patterns != saved.get("freeze", {}).get("patterns")
            and (config.freeze.until or math.inf) <= step
        ):
            log.warning(
                "freeze.until=%d has passed, so freeze.patterns freezes nothing. Pass freeze.until=null.",
                config.freeze.until,
            )
        restored = _resume(config, applied, checkpoint, task, optimizer, average)
        start, random = starting_weights.read_record(checkpoint), restored.weights.skipped
    else:
        start, random = starting_weights.load(config, task, inherited)
        average = settings.running_average(config.average, model)
    pretrained = restored is None and start is not None and start["source"] is not None
    frozen = freezing.at(step)
    if (stuck := [name for name in learned if name in frozen and name in random]) and not config.freeze.allow_random:
        raise InputError(
            f"{frozen[stuck[0]]} would freeze random weights: {some(stuck, 2)}.\n"
            "Load trained ones with init=PATH, or pass freeze.allow_random=true if you mean it."
        )
    if random and (restored or pretrained):
        log.warning("keymap.skip leaves %d tensors random: %s", len(random), some(random, 3))

    data_id = f"{task.fingerprint('train')}/{config.data.batch_size}/{config.seed}"
    total = starting_point(task, restored, data_id).total_steps(options, batches, ranks)
    check_start(task, optimizer, options, freezing, step, total)
    task.calibrate()
    return Prepared(task, optimizer, freezing, average, options, restored, start, pretrained, data_id, step, total)


def _inherited(config: Config, checkpoint: store.Stored | None) -> Inherited | None:
    continued = checkpoint is not None
    if checkpoint is None and (found := store.find_final(Path(config.init or config.model.name))):
        checkpoint = store.Stored(found)
    saved = None if checkpoint is None else read_config(checkpoint)
    return None if checkpoint is None or saved is None else Inherited(checkpoint, saved, continued)


def _resume(
    config: Config,
    applied: KeymapConfig,
    checkpoint: store.Stored,
    task: RecipeTask,
    optimizer: Optimizer,
    average: RunningAverage | None,
) -> Restored:
    if checkpoint.meta["optimizer"] is None and CONFIG in checkpoint.meta["files"]:
        raise InputError(
            f"{checkpoint.folder} is an average. Train on from it with {argument('init', checkpoint.folder)}"
        )
    # The key map that the checkpoint was saved under has done its work. Applied again, a skip
    # would throw away what those tensors have learned since.
    done = settings.renames(applied)
    skip = [item for item in settings.selectors(config.keymap.skip) if item not in settings.selectors(applied.skip)]
    starting_weights.refuse_outdated(task, skip)
    restored = load_checkpoint(
        checkpoint.folder,
        task.model,
        optimizer,
        rename={old: new for old, new in settings.renames(config.keymap).items() if done.get(old) != new},
        skip=skip,
        average=average,
        reset_optimizer=config.trainer.reset_optimizer,
    )
    log.info("Resuming %s: %s", checkpoint.folder, restored)
    return restored
