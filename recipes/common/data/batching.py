"""Batches of similar length, in an order that depends only on the seed and the epoch."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Loaded = TypeVar("Loaded")

# Lengths are blurred by this much before sorting, so that batches differ between epochs.
_JITTER = 0.1
_GPU_WORKERS = 4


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
    """What each of ``loads`` gives, with ``workers`` threads working a little ahead."""
    # On a CPU the step already has every core, and a thread beside it only makes it wait.
    if workers is None:
        workers = _GPU_WORKERS if on_gpu else 0
    if not workers:
        yield from (load() for load in loads)
        return
    pending: deque[Future[Loaded]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for load in loads:
            pending.append(pool.submit(load))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
