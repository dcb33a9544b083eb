"""The start-up order: model and data, weights, freezing, optimizer, moments. Nothing is written here."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.optim import Optimizer

from ...core import FitOptions, FreezeSchedule, InputError, load_checkpoint, load_weights, store
from ...core.checkpoint import Restored
from ...core.distributed import current_shard
from ...core.errors import some
from ...core.loop import check_start, starting_point
from ...core.names import Names
from ...core.options import Progress
from ...core.step import seed_all
from . import settings
from .origin import read_config
from .recipe import BuildTask, Inherited, RecipeTask
from .schema import Config, KeymapConfig

log = logging.getLogger(__name__)


@dataclass
class Prepared:
    task: RecipeTask
    optimizer: Optimizer
    freezing: FreezeSchedule
    options: FitOptions
    restored: Restored | None
    #: False where the model starts from random weights.
    pretrained: bool
    data_id: str
    step: int
    total: int


def prepare(config: Config, build: BuildTask, checkpoint: store.Stored | None, device: torch.device) -> Prepared:
    inherited = _inherited(config, checkpoint)
    seed_all(config.seed)
    task, options = build(config, inherited), settings.fit_options(config)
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

    restored, source = None, None
    if checkpoint is not None:
        restored = _resume(config, KeymapConfig(**saved.get("keymap", {})), checkpoint, task, optimizer)
        random = restored.weights.skipped
    elif (source := Path(config.init) if config.init else task.pretrained_weights()) is not None:
        report = load_weights(model, source, settings.renames(config.keymap), settings.selectors(config.keymap.skip))
        log.info("Weights from %s: %s", config.init or config.model.name, report)
        random = report.skipped
    elif config.keymap != KeymapConfig():
        raise InputError("keymap has nothing to act on: this model loads no weights. Give init=PATH.")
    else:
        random = tuple(learned)
    frozen = freezing.at(step)
    if (stuck := [name for name in learned if name in frozen and name in random]) and not config.freeze.allow_random:
        raise InputError(
            f"{frozen[stuck[0]]} would freeze random weights: {some(stuck, 2)}.\n"
            "Load trained ones with init=PATH, or pass freeze.allow_random=true if you mean it."
        )
    if random and (restored or source):
        log.warning("keymap.skip leaves %d tensors random: %s", len(random), some(random, 3))

    data_id = f"{task.fingerprint('train')}/{config.data.batch_size}/{config.seed}"
    total = starting_point(task, restored, data_id).total_steps(options, batches, ranks)
    check_start(task, optimizer, options, freezing, step, total)
    task.calibrate()
    return Prepared(task, optimizer, freezing, options, restored, source is not None, data_id, step, total)


def _inherited(config: Config, checkpoint: store.Stored | None) -> Inherited | None:
    if checkpoint is None and (found := store.find_checkpoint(Path(config.init or config.model.name))):
        checkpoint = store.Stored(found)
    saved = None if checkpoint is None else read_config(checkpoint)
    return None if checkpoint is None or saved is None else Inherited(checkpoint, saved)


def _resume(
    config: Config, applied: KeymapConfig, checkpoint: store.Stored, task: RecipeTask, optimizer: Optimizer
) -> Restored:
    # The key map that the checkpoint was saved under has done its work. Applied again, a skip
    # would throw away what those tensors have learned since.
    done = settings.renames(applied)
    restored = load_checkpoint(
        checkpoint.folder,
        task.model,
        optimizer,
        rename={old: new for old, new in settings.renames(config.keymap).items() if done.get(old) != new},
        skip=[item for item in settings.selectors(config.keymap.skip) if item not in settings.selectors(applied.skip)],
        reset_optimizer=config.trainer.reset_optimizer,
    )
    log.info("Resuming %s: %s", checkpoint.folder, restored)
    return restored
