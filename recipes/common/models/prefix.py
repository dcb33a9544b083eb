"""A frozen encoder's outputs, computed once and then read from disk."""

import hashlib
import logging
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ....core.freezing.modes import modes_restored
from ....core.storage.store import expanded
from ....core.storage.store_write import content_digest
from ..data.cache import cache_root
from ..schema import CacheConfig
from .disk_cache import DiskCache

log = logging.getLogger(__name__)

Item = TypeVar("Item")
_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_HEADER = struct.Struct("<4Q")


def open_cache(config: CacheConfig) -> DiskCache | None:
    folder = expanded(config.dir) if config.dir else cache_root() / "encoder"
    return DiskCache(folder, int(config.max_gb * 1e9)) if config.enabled else None


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def code_digest(package: str) -> str:
    """Changes with a task's source and the libraries under it, so that an edit or an upgrade finds no stale entry."""
    files = [*sorted(Path(sys.modules[package].__file__ or "").parent.glob("*.py")), Path(__file__)]
    return digest_of([file.read_bytes() for file in files], torch.__version__, version("transformers"))


def own_randomness(device: torch.device) -> AbstractContextManager[None]:
    """Some encoders draw random numbers even in eval mode. Dropout must not depend on whether they ran."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


class EncoderCache:
    """``encode`` takes one example's input alone, so that an entry cannot depend on a batch.

    ``settings`` is whatever shapes the output besides the weights, the input and the precision.
    ``augmented`` names the key that changes the training inputs in each epoch, if one does.
    """

    def __init__(
        self,
        config: CacheConfig,
        encoder: nn.Module,
        encode: Callable[[Tensor], Tensor],
        settings: object,
        augmented: str | None,
    ) -> None:
        self.disk, self._config = open_cache(config), config
        self._encoder, self._encode, self.settings, self._augmented = encoder, encode, digest_of(settings), augmented
        self._weights: tuple[object, str] = (None, "")
        #: As of the last batch. Loading threads read it, and must not look at the model.
        self.last_scope: str | None = None
        self.hits = self.misses = 0

    def is_frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self._encoder.parameters())

    def describe(self) -> str:
        if self.disk is None:
            return "Cache: off (cache.enabled=false)"
        if not self.is_frozen():
            return "Cache: off, since the encoder is not wholly frozen"
        with modes_restored(self._encoder):
            if self._encoder.train().training:
                return "Cache: off, since the encoder's own dropout is on. Freeze it as a whole, with +freeze=encoder"
        if self._augmented:
            return f"Cache: off, since {self._augmented} changes the encoder's input in each epoch"
        return f"Cache: on while the encoder is frozen, up to {self._config.max_gb:g} GB in {self.disk.folder}"

    def scope(self) -> str | None:
        """Stands for all but the input. None where a stored output would not be exact."""
        if self.disk is None or self._augmented or self._encoder.training or not self.is_frozen():
            if self.last_scope is not None:
                log.info("The encoder trains now, so its outputs are no longer cached.")
            # A fused optimizer changes a tensor without raising its version, so the digest must not outlive this.
            self.last_scope, self._weights = None, (None, "")
            return None
        tensors = dict(self._encoder.named_parameters()) | dict(self._encoder.named_buffers())
        state = [(tensor.data_ptr(), tensor._version) for tensor in tensors.values()]
        if state != self._weights[0]:
            self._weights = state, content_digest(tensors)
        kind = self._device().type
        precision = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        self.last_scope = digest_of(self._weights[1], self.settings, kind, precision)
        return self.last_scope

    def read(self, key: str) -> Tensor | None:
        if self.disk is None or (data := self.disk.read(key)) is None:
            return None
        kind, length, width, _ = _HEADER.unpack_from(data)
        return torch.frombuffer(data, dtype=_DTYPES[kind], offset=_HEADER.size).view(length, width)

    def fill(self, key: str, example: Tensor) -> Tensor:
        assert self.disk is not None
        with torch.no_grad(), own_randomness(self._device()):
            states = self._encode(example.to(self._device())).contiguous().cpu()
        header = _HEADER.pack(_DTYPES.index(states.dtype), *states.shape, 0)
        self.disk.write(key, header, states.view(-1).view(torch.uint8).numpy().data)
        return states

    def _device(self) -> torch.device:
        return next(self._encoder.parameters()).device


class Inputs(Generic[Item]):
    """One batch's inputs to the encoder. Each is made only if the cache cannot stand in for it.

    ``content`` digests what an item's input is made from, and how. Without it nothing is cached.
    """

    def __init__(
        self,
        cache: EncoderCache,
        items: Sequence[Item],
        make: Callable[[Item], Tensor],
        content: Callable[[Item], object] | None,
    ) -> None:
        self._cache, self._items, self._make, self._content = cache, items, make, content
        self._made: dict[int, Tensor] = {}
        # This much is done on the loading thread. If the scope has changed by the step, the step makes up for it.
        self._scope = cache.last_scope if content else None
        self._found = self._look_up()
        for place, states in enumerate(self._found):
            if states is None:
                self._input(place)

    def padded(self, device: torch.device, filler: float = 0) -> tuple[Tensor, list[int]]:
        """The inputs as (batch, time, ...), and their lengths."""
        return _padded([self._input(place) for place in range(len(self._items))], device, filler)

    def encoded(self, device: torch.device) -> tuple[Tensor, list[int]] | None:
        """The encoder's outputs as (batch, time, width) and their lengths; None where the cache is off."""
        if self._content is None or (scope := self._cache.scope()) is None:
            return None
        if scope != self._scope:
            self._scope = scope
            self._found = self._look_up()
        self._cache.misses += (missing := sum(states is None for states in self._found))
        self._cache.hits += len(self._items) - missing
        outputs = [
            self._cache.fill(self._key(place), self._input(place)) if states is None else states
            for place, states in enumerate(self._found)
        ]
        self._found = [*outputs]
        return _padded(outputs, device, 0)

    def _look_up(self) -> list[Tensor | None]:
        return [self._cache.read(self._key(place)) if self._scope else None for place in range(len(self._items))]

    def _key(self, place: int) -> str:
        assert self._content is not None
        return digest_of(self._scope, self._content(self._items[place]))

    def _input(self, place: int) -> Tensor:
        if place not in self._made:
            self._made[place] = self._make(self._items[place])
        return self._made[place]


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """To the device, without making the host wait for it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def real_places(lengths: Sequence[int], device: torch.device) -> Tensor:
    """(batch, time), true where a place is not padding."""
    return send(torch.arange(max(lengths)) < torch.tensor(lengths)[:, None], device)


def _padded(tensors: list[Tensor], device: torch.device, filler: float) -> tuple[Tensor, list[int]]:
    return send(pad_sequence(tensors, batch_first=True, padding_value=filler), device), [len(t) for t in tensors]
