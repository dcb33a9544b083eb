"""The batches of each step, and the check that an epoch sees each of them once."""

import hashlib
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..errors import InputError
from .options import Progress
from .ranks import current_shard, gather
from .step import seed_all
from .task import Shard, Task

#: Part of each seed, so that no two uses draw the same numbers.
READING, FORWARD, SCORING, SHUFFLING = range(4)
#: How many of an epoch's batches ``check_order`` compares.
_COMPARED = 5


@dataclass(frozen=True)
class MicroBatch:
    batch: Any
    seed: tuple[int, ...]
    #: A rank with no data left still has to join the others' backward pass. Its loss does not count.
    is_padding: bool = False


def step_batches(
    task: Task[Any], progress: Progress, accumulate: int, padded: bool
) -> Generator[list[MicroBatch], None, None]:
    """This rank's batches for each step, moving ``progress`` on through the epochs.

    Seeds follow a batch's index in the step, not its rank. ``padded`` gives all ranks equally many, as FSDP needs.
    """
    shard = current_shard()
    count = task.batch_count("train")
    while True:
        epoch = progress.epoch
        stream = _open(task, progress, shard, progress.position)
        while progress.epoch == epoch:
            size = min(accumulate * shard.size, count - progress.position)
            batches = []
            for index in shard.take(range(size)):
                seed_all(progress.seed, READING, progress.step, index)
                if (batch := next(stream, stream)) is stream:
                    raise InputError(f"The task gave fewer than the {count} batches of its batch_count.")
                batches.append(MicroBatch(batch, (progress.seed, FORWARD, progress.step, index)))
            while len(batches) < (math.ceil(size / shard.size) if padded else 1):
                batch = next(_open(task, progress, Shard(), 0))
                batches.append(MicroBatch(batch, (progress.seed,), is_padding=True))
            if progress.position == 0:
                progress.first_batch = _digest(task, batches[0].batch)
            progress.position += size
            if progress.position == count:
                progress.epoch += 1
                progress.position = 0
            yield batches


def check_order(task: Task[Any], progress: Progress, is_identified: bool) -> None:
    """A resume inside an epoch, and each further rank, asks for the epoch's batches anew. They must be the same.

    Unless the data ``is_identified`` by a ``data_id``, the epoch must also begin as it did before the stop.
    """
    ranks = current_shard().size
    if ranks == 1 and progress.position == 0:
        return

    def first_batches(shard: Shard, position: int, count: int) -> list[str]:
        stream = _open(task, progress, shard, position)
        seed_all(progress.seed, READING, progress.step, position)
        return [_digest(task, batch) for batch in islice(stream, count)]

    whole = first_batches(Shard(), 0, _COMPARED)
    shard = Shard(0, min(ranks, 2))
    rest = list(shard.take(whole, 1))
    is_repeatable = first_batches(shard, 1, len(rest)) == rest
    is_as_before = is_identified or progress.position == 0 or progress.first_batch in ("", *whole[:1])
    if any(found != (whole, True) for found in gather((whole, is_repeatable and is_as_before))):
        raise InputError(
            f"The task's batches for epoch {progress.epoch + 1} differ from call to call, by their example_ids, so "
            "some examples would train twice and others never. Have batches() return shard.take(order, position), "
            "with an order that depends on the epoch alone, as from random.Random(epoch).shuffle. "
            "To start a stopped epoch again, pass another data_id."
        )


def _open(task: Task[Any], progress: Progress, shard: Shard, position: int) -> Iterator[Any]:
    """Seeded by the epoch, so that a task which shuffles at once with a global generator repeats its order."""
    seed_all(progress.seed, SHUFFLING, progress.epoch)
    return iter(task.batches("train", shard, progress.epoch, position))


def _digest(task: Task[Any], batch: Any) -> str:
    ids = sorted(str(name) for name in task.example_ids(batch))
    return hashlib.sha256(ascii(ids).encode()).hexdigest()[:16]
