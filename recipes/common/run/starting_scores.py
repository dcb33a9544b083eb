"""The ``before`` scores, which the jobs of a sweep work out only once."""

import json
import logging

from ....core.names import Names
from ....core.storage.writing import content_digest
from ....core.training.evaluation import Evaluation
from ....core.training.precision import Precision
from ....core.training.ranks import on_first
from ..models.prefix import digest_of, open_cache
from ..recipe import RecipeTask
from ..schema import Config
from .results import score, scored_splits, with_sets

log = logging.getLogger(__name__)


def starting_scores(task: RecipeTask, config: Config) -> dict[str, Evaluation]:
    """``task`` has the starting weights, and is run as it is for the scores that they are set beside."""
    task = task.under(config, trained=False)
    disk = open_cache(config.cache)
    mixed = Precision(task.model, config.trainer.precision)
    used = {name: tensor for name, tensor in Names(task.model).unique().items() if name not in task.optional}
    weights = disk and content_digest(used)

    def of_split(split: str) -> Evaluation:
        own = disk and on_first(lambda: task.scoring_key(split))
        key = digest_of("predictions", weights, own, mixed.name, mixed.device.type)
        if disk and own and (known := on_first(lambda: bytes(disk.read(key) or b""))):
            log.info("The starting model's %s scores come from the cache.", split)
            return Evaluation(*json.loads(known))
        found = score(task, split, config.trainer.precision)
        if disk and own:
            on_first(lambda: disk.write(key, json.dumps([found.scores, found.predictions]).encode()))
        return found

    return with_sets(task, {split: of_split(split) for split in scored_splits(task)})
