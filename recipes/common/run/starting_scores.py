"""The ``before`` scores, which the jobs of a sweep work out only once."""

import json
import logging

from ....core.names import Names
from ....core.storage.digests import content_digest
from ....core.training.evaluation import Evaluation
from ....core.training.precision import Precision
from ....core.training.ranks import on_rank_zero
from ..data.digests import digest_of
from ..models.prefix import open_cache
from ..schema import Config
from ..task import Task
from .results import evaluation_of, score, scored_splits, scoring_settings, with_sets

log = logging.getLogger(__name__)


def starting_scores(task: Task, config: Config) -> dict[str, Evaluation]:
    """``task`` has the starting weights, and is run as it is for the scores that they are set beside."""
    task = task.with_config(config, trained=False)
    # Only a model with an encoder cache vouches, by a digest of its code, that a stored result is not stale.
    disk = open_cache(config.cache) if task.network.prefix else None
    mixed = Precision(task.model, config.trainer.precision)
    used = {
        name: tensor for name, tensor in Names(task.model).unique().items() if name not in task.network.unused_tensors
    }
    weights = disk and content_digest(used)

    def of_split(split: str) -> Evaluation:
        own = disk and on_rank_zero(lambda: _scoring_key(task, split))
        key = digest_of("predictions", weights, own, mixed.name, mixed.device.type)
        if disk and (known := on_rank_zero(lambda: bytes(disk.read(key) or b""))):
            log.info("The starting model's %s scores come from the cache.", split)
            return evaluation_of(task, json.loads(known))
        found = score(task, split, config.trainer.precision)
        if disk:
            on_rank_zero(lambda: disk.write(key, json.dumps(found.predictions).encode()))
        return found

    return with_sets(task, {split: of_split(split) for split in scored_splits(task)})


def _scoring_key(task: Task, split: str) -> str:
    """All that decides the split's scores besides weights and precision: its examples, the code and the settings."""
    network = task.network
    rows = [task.row(example, "") for example in task.corpus.splits[split]]
    settings = network.prefix and network.prefix.settings, network.files(), scoring_settings(task.config)
    return digest_of(task.split_hash(split), rows, settings, task.scorer.annotations())
