"""Batches of similar length, in an order that depends only on the seed and the epoch."""

import os
import random
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from ....core.errors import InputError

Loaded = TypeVar("Loaded")

# Lengths are blurred by this much before sorting, so that batches differ between epochs.
_JITTER = 0.1
_GPU_WORKERS = 4
#: Starting a worker takes as long as loading a few batches.
_BATCHES_FOR_A_WORKER = 4
#: In bytes. Batches leave a worker through shared memory, of which a container has only 64 MB unless told otherwise.
_SHARED_FOR_A_WORKER = 256 << 20


def by_length(lengths: Sequence[float], size: int, shuffle_seed: str | None = None) -> list[list[int]]:
    """Indices in batches of ``size``: longest first, or shuffled if there is a seed."""
    rng = random.Random(shuffle_seed)
    if shuffle_seed is not None:
        lengths = [length * rng.uniform(1 - _JITTER, 1 + _JITTER) for length in lengths]
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    if shuffle_seed is not None:
        rng.shuffle(batches)
    return batches


def prefetch(loads: Iterable[Callable[[], Loaded]], workers: int | None, on_gpu: bool) -> Iterator[Loaded]:
    """What each of ``loads`` gives, from a DataLoader whose ``workers`` work a little ahead.

    For a GPU, a thread receives their results, and pins the tensors in any tuples, lists and dicts of those.
    """
    import torch
    from torch.utils.data import DataLoader

    from ....core.training.loaders import start_worker

    dataset: Any = list(loads)
    if sys.platform != "linux":  # the loads refer to the model, and so reach a worker only by a fork
        workers = 0
    elif workers is None:  # on a CPU the step already has every core, and a worker beside it only makes it wait
        workers = _useful_workers(len(dataset)) if on_gpu else 0
    if workers:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # or it would warn at each fork
    for loaded in DataLoader(
        dataset,
        batch_size=None,
        collate_fn=_attempt,
        num_workers=workers,
        pin_memory=bool(on_gpu and workers),
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=partial(start_worker, None),
        generator=torch.Generator(),  # so that it draws nothing from the global one
    ):
        if isinstance(loaded, InputError):
            raise loaded
        yield loaded


def _useful_workers(batches: int) -> int:
    """As many as this rank's share of the machine has room for, beside the training process."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    cores = len(os.sched_getaffinity(0)) // ranks
    shared = shutil.disk_usage("/dev/shm").free // ranks if os.path.isdir("/dev/shm") else 0
    return max(min(_GPU_WORKERS, batches // _BATCHES_FOR_A_WORKER, cores - 1, shared // _SHARED_FOR_A_WORKER), 0)


def _attempt(load: Any) -> Any:
    """An InputError comes back as a value, since a DataLoader would add a traceback to its message."""
    try:
        return load()
    except InputError as error:
        return error
