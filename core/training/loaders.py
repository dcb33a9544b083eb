"""A model, its DataLoaders and a mean loss as a Task, whose batches can be repeated from any point of an epoch."""

import hashlib
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from ..errors import InputError
from .batches import READING, SHUFFLING
from .ranks import current_shard, gather
from .step import seed_all
from .task import Prediction, Shard, Task

_GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
#: Generators are looked for this deep in a dataset or sampler. A longer container is taken to hold data.
_MAX_DEPTH = 8
_MAX_ITEMS = 100


def as_task(
    task: Task[Any] | nn.Module,
    train: DataLoader[Any] | None,
    loss: Callable[[Any, Any], Tensor] | None,
    valid: DataLoader[Any] | None,
    seed: int,
    resumable: bool,
) -> tuple[Task[Any], str]:
    """The task that ``fit``'s arguments describe and, for a loader, a digest of its order."""
    if train is None and loss is None and valid is None and hasattr(task, "batch_count"):
        return cast(Task[Any], task), ""
    if not isinstance(task, nn.Module) or train is None or not callable(loss):
        raise InputError("fit takes a Task alone, or a torch.nn.Module with train=LOADER and loss=FUNCTION.")
    made = LoaderTask(task, {"train": train} | ({} if valid is None else {"valid": valid}), loss, seed)
    if not (resumable or current_shard().size > 1):
        return made, ""
    order_id = made.checked_order_id()
    if resumable:
        made.check_batches_repeat()
    return made, order_id


class LoadedBatch(NamedTuple):
    #: The examples' indices in the dataset.
    ids: list[str]
    content: Any


class LoaderTask:
    """Each epoch's order is drawn from the loader's sampler beforehand, and each batch is made under its own seed."""

    metric = "loss"
    higher_is_better = False

    def __init__(
        self, model: nn.Module, loaders: Mapping[str, DataLoader[Any]], loss: Callable[[Any, Any], Tensor], seed: int
    ) -> None:
        for split, loader in loaders.items():
            _check_loader(split, loader)
        self.model = model
        self._loaders = loaders
        self._mean_loss = loss
        self._seed = seed

    def batch_count(self, split: str) -> int:
        return len(self._loaders.get(split, ()))

    def batches(self, split: str, shard: Shard, epoch: int, position: int) -> Iterator[LoadedBatch]:
        loader = self._loaders[split]
        return _load(loader, shard.take(self._requests(split, epoch), position), loader.num_workers)

    def example_ids(self, batch: LoadedBatch) -> Sequence[str]:
        return batch.ids

    def loss(self, batch: LoadedBatch) -> tuple[Tensor, int]:
        mean = self._mean_loss(self.model, batch.content)
        if not isinstance(mean, Tensor) or mean.numel() != 1:
            found = f"a tensor of shape {list(mean.shape)}" if isinstance(mean, Tensor) else f"a {type(mean).__name__}"
            raise InputError(f"loss(model, batch) must give the batch's mean loss, as a tensor; not {found}.")
        return mean.reshape(()).float() * len(batch.ids), len(batch.ids)

    def score(self, batch: LoadedBatch) -> tuple[Mapping[str, float], Sequence[Prediction]]:
        summed, count = self.loss(batch)
        return {"loss": float(summed), "examples": count}, []

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return {"loss": totals["loss"] / totals["examples"]}

    def checked_order_id(self) -> str:
        """A digest of the first epoch's order, which must be the same each time that it is drawn, on every rank."""
        orders = ([_ids(indices) for _, indices in self._requests("train", 0)] for _ in range(2))
        digests = [hashlib.sha256(ascii(order).encode()).hexdigest()[:16] for order in orders]
        if len({digest for own in gather(digests) for digest in own}) > 1:
            raise InputError(
                "train: the sampler's order cannot be repeated, so a resume or a further rank would miss examples. "
                "Have it draw from torch's, NumPy's or Python's global generator, or from the epoch in set_epoch."
            )
        return digests[0]

    def check_batches_repeat(self) -> None:
        loader = self._loaders["train"]
        requests = self._requests("train", 0)[:2]
        loaded = list(_load(loader, requests * 2, min(loader.num_workers, 1)))
        if not _same(loaded[: len(requests)], loaded[len(requests) :]):
            raise InputError(
                "train: a batch differs when it is made again from the same seed, so a resume would not be exact. "
                "Have the dataset and collate_fn draw from torch's, NumPy's or Python's global generator, "
                "and keep no other state."
            )

    def _requests(self, split: str, epoch: int) -> list[tuple[tuple[int, ...], Any]]:
        """The seed and the dataset indices of each batch of the epoch."""
        loader = self._loaders[split]
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        for each in (sampler, getattr(sampler, "sampler", None)):
            if set_epoch := getattr(each, "set_epoch", None):
                set_epoch(epoch)
        _reseed(_generators_in(sampler), (self._seed, SHUFFLING, epoch))
        order = list(sampler)
        if len(order) != len(loader):
            raise InputError(f"{split}: the sampler gave {len(order)} batches, and its len() says {len(loader)}.")
        key = (self._seed, READING, split == "train", epoch)
        return [((*key, number), indices) for number, indices in enumerate(order)]


def _check_loader(split: str, loader: object) -> None:
    if not isinstance(loader, DataLoader) or type(loader).__iter__ is not DataLoader.__iter__:
        raise InputError(
            f"{split} must be a torch DataLoader with its own __iter__ unchanged, not a {type(loader).__name__}. "
            "For a list of batches, pass DataLoader(batches, batch_size=None)."
        )
    if isinstance(loader.dataset, IterableDataset):
        raise InputError(
            f"{split}: an IterableDataset cannot go on from the middle of an epoch. "
            "Use a dataset with __getitem__ and __len__, or write a Task."
        )
    for sampler in (loader.sampler, getattr(loader.batch_sampler, "sampler", None)):
        if isinstance(sampler, DistributedSampler) and sampler.num_replicas > 1:
            raise InputError(f"{split}: fit shares the batches out among the ranks. Leave the DistributedSampler out.")
    try:
        len(loader)
    except TypeError:
        raise InputError(f"{split}: the loader has no length. Give its sampler a __len__.") from None


class _SeededBatches(Dataset[LoadedBatch]):
    """A loader's batches, each made under the seed that comes with its indices. So no worker's state matters."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset = loader.dataset
        self._collate = loader.collate_fn
        self._is_batched = loader.batch_sampler is not None

    def __getitem__(self, request: tuple[tuple[int, ...], Any]) -> LoadedBatch:
        seed, indices = request
        _reseed(self._generators, seed)
        if not self._is_batched:
            examples = self._dataset[indices]
        elif get_all := getattr(self._dataset, "__getitems__", None):
            examples = get_all(indices)
        else:
            examples = [self._dataset[index] for index in indices]
        return LoadedBatch(_ids(indices), self._collate(examples))

    @cached_property
    def _generators(self) -> list[Any]:
        """Looked up in the worker, whose ``worker_init_fn`` may have made them."""
        return _generators_in([self._dataset, self._collate])


def _load(loader: DataLoader[Any], requests: Sequence[Any], workers: int) -> Iterator[LoadedBatch]:
    seeded = DataLoader(
        _SeededBatches(loader),
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=loader.pin_memory,
        timeout=loader.timeout,
        worker_init_fn=partial(start_worker, loader.worker_init_fn),
        multiprocessing_context=loader.multiprocessing_context,
        prefetch_factor=loader.prefetch_factor,
    )
    return iter(seeded)


def _unchanged(batch: Any) -> Any:
    return batch


def start_worker(own_init: Callable[[int], None] | None, number: int) -> None:
    # A signal to the whole process group would kill the worker, and with it the step that is to be finished and saved.
    if hasattr(os, "setpgrp"):
        os.setpgrp()
    if own_init is not None:
        own_init(number)


def _ids(indices: Any) -> list[str]:
    plain = indices.tolist() if isinstance(indices, Tensor | np.ndarray) else indices
    return [str(index) for index in plain] if isinstance(plain, list | tuple | range) else [str(plain)]


def _generators_in(root: object) -> list[Any]:
    """The random generators that ``root`` keeps in its attributes, as a sampler or an augmentation may."""
    found = []
    seen: set[int] = set()
    level = [root]
    for _ in range(_MAX_DEPTH):
        level = list({id(item): item for item in level if id(item) not in seen}.values())
        seen.update(map(id, level))
        found += [item for item in level if isinstance(item, _GENERATORS)]
        level = [member for item in level for member in _members(item)]
    return found


def _members(item: object) -> list[object]:
    if isinstance(item, dict | list | tuple):
        return [] if len(item) > _MAX_ITEMS else list(item.values() if isinstance(item, dict) else item)
    return [] if isinstance(item, type | ModuleType) else list(getattr(item, "__dict__", {}).values())


def _reseed(generators: Sequence[Any], key: tuple[int, ...]) -> None:
    """Seed the global generators and the given ones."""
    seed_all(*key)
    for generator in generators:
        seed = random.getrandbits(32)
        if isinstance(generator, torch.Generator):
            generator.manual_seed(seed)
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        else:
            generator.seed(seed)


def _same(one: Any, other: Any) -> bool:
    """Whether two batches hold the same tensors, arrays, numbers and text."""
    if one is other:
        return True
    if isinstance(one, Tensor):
        one, other = one.to_dense(), other.to_dense()
        return one.shape == other.shape and bool(((one == other) | (one.isnan() & other.isnan())).all())
    if isinstance(one, np.ndarray):
        return _same(one.tolist(), other.tolist()) if one.dtype == object else one.tobytes() == other.tobytes()
    if isinstance(one, Mapping):
        return _same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, int | float | str | bytes | np.generic):
        return repr(one) == repr(other)
    return _same(_members(one), _members(other))
