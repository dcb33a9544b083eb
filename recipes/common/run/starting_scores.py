"""The ``before`` scores, which the jobs of a sweep work out only once."""

import json
import logging
from typing import Any

from ....core.names import Names
from ....core.storage.writing import content_digest
from ....core.training.precision import Precision
from ....core.training.ranks import on_first
from ..models.prefix import digest_of, open_cache
from ..recipe import RecipeTask
from ..schema import Config
from .workspace import score, scored_splits

log = logging.getLogger(__name__)


def starting_scores(task: RecipeTask, config: Config) -> dict[str, dict[str, float]]:
    """``config`` has the keys that the starting weights are meant to be run with."""
    task = task.under(config)
    disk, mixed = open_cache(config.cache), Precision(task.model, config.trainer.precision)
    index = Names(task.model)
    used = [name for name in index.stored if index.main_stored(name) == name and name not in task.optional]
    weights = disk and content_digest({name: index.stored[name] for name in used})

    def look_up(split: str) -> tuple[str | None, Any]:
        if disk is None or (own := task.scoring_key(split)) is None:
            return None, None
        stored = disk.read(key := digest_of(weights, own, mixed.name, mixed.device.type))
        return key, stored and json.loads(bytes(stored))

    def of_split(split: str) -> dict[str, float]:
        key, known = on_first(lambda: look_up(split))
        if known:
            log.info("The starting model's %s scores come from the cache.", split)
            return dict(known)
        scores = score(task, split, config.trainer.precision).scores
        if disk and key:
            on_first(lambda: disk.write(key, json.dumps(scores).encode()))
        return scores

    return {split: of_split(split) for split in scored_splits(task)}
