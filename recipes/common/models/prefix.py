"""The frozen front of a model, whose outputs are computed once and then read from disk."""

import hashlib
import logging
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ....core.freezing.modes import modes_restored
from ....core.storage.store import expanded
from ....core.storage.writing import content_digest
from ..data.cache import cache_root
from ..schema import CacheConfig
from .disk_cache import DiskCache
from .layers import is_adapted

log = logging.getLogger(__name__)

_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_HEADER = struct.Struct("<4Q")
Maker = Callable[[], Tensor]


def open_cache(config: CacheConfig) -> DiskCache | None:
    folder = expanded(config.dir) if config.dir else cache_root() / "encoder"
    return DiskCache(folder, int(config.max_gb * 1e9)) if config.enabled else None


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def code_digest(task: str) -> str:
    """Changes with a task's source and the libraries under it, so that an edit or an upgrade finds no stale entry."""
    files = [*sorted((Path(__file__).parents[2] / task).rglob("*.py")), Path(__file__)]
    return digest_of([file.read_bytes() for file in files], torch.__version__, version("transformers"))


def own_randomness(device: torch.device) -> AbstractContextManager[None]:
    """Some encoders draw random numbers even in eval mode. Dropout must not depend on whether they ran."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@dataclass(frozen=True)
class Store:
    """The outputs of a prefix in one state, its ``scope``. It is a value, so loading threads may hold one."""

    disk: DiskCache
    scope: str

    def read(self, content: object) -> Tensor | None:
        if (data := self.disk.read(digest_of(self.scope, content))) is None:
            return None
        kind, length, width, _ = _HEADER.unpack_from(data)
        return torch.frombuffer(data, dtype=_DTYPES[kind], offset=_HEADER.size).view(length, width)

    def write(self, content: object, states: Tensor) -> None:
        header = _HEADER.pack(_DTYPES.index(states.dtype), *states.shape, 0)
        self.disk.write(digest_of(self.scope, content), header, states.view(-1).view(torch.uint8).numpy().data)


class Inputs:
    """One batch's inputs to a prefix. Each is made only if ``store`` cannot stand in for it.

    ``contents`` say what each input is made from, and how. Without them nothing is stored.
    """

    def __init__(self, makers: Sequence[Maker], contents: Sequence[object] | None, store: Store | None) -> None:
        self.makers = [cache(make) for make in makers]
        self.contents = contents
        self.found: Sequence[Tensor | None] = ()
        self.look_up(store)

    def look_up(self, store: Store | None) -> None:
        self.store = store
        self.found = [*map(store.read, self.contents)] if store and self.contents else [None] * len(self.makers)
        for states, make in zip(self.found, self.makers, strict=True):
            if states is None:
                make()

    def padded(self, device: torch.device, filler: float = 0) -> tuple[Tensor, list[int]]:
        """The inputs as (batch, time, ...), and their lengths."""
        return _padded([make() for make in self.makers], device, filler)


@dataclass
class FrozenPrefix:
    """The stretch of a model, from its input, that ``modules`` make up; and a store for its outputs.

    ``settings`` is whatever shapes the output besides the weights, the input and the precision.
    ``augmented`` names the key that changes the training inputs in each epoch, if one does.
    """

    config: CacheConfig
    modules: Sequence[nn.Module]
    settings: object
    augmented: str | None

    def __post_init__(self) -> None:
        self._disk = open_cache(self.config)
        self._stretch = nn.ModuleList(self.modules)
        self._weights: tuple[object, str] = (None, "")
        #: That of the last batch, and so the best guess for the next.
        self.latest: Store | None = None
        self.hits = self.misses = 0

    def describe(self) -> str:
        if self._disk is None:
            return "Cache: off (cache.enabled=false)"
        with modes_restored(self._stretch):
            self._stretch.train()
            if obstacle := self._obstacle():
                return f"Cache: off, since {obstacle}"
        return f"Cache: on while the encoder is frozen, up to {self.config.max_gb:g} GB in {self._disk.folder}"

    def outputs(self, inputs: Inputs, run: Callable[[Tensor], Tensor]) -> tuple[Tensor, list[int]] | None:
        """As (batch, time, width), with their lengths. None where the model must run from its input.

        ``run`` takes one example's input alone, so that an entry cannot depend on a batch.
        """
        if inputs.contents is None or (store := self._store()) is None:
            return None
        if store != inputs.store:
            inputs.look_up(store)
        outputs = []
        for states, make, content in zip(inputs.found, inputs.makers, inputs.contents, strict=True):
            if states is None:
                self.misses += 1
                with torch.no_grad(), own_randomness(self._device()):
                    states = run(make().to(self._device())).contiguous().cpu()
                store.write(content, states)
            else:
                self.hits += 1
            outputs.append(states)
        inputs.found = outputs
        return _padded(outputs, self._device(), 0)

    def _obstacle(self) -> str | None:
        """Why a stored output would not be exact."""
        if any(parameter.requires_grad for parameter in self._stretch.parameters()):
            return "the encoder is not wholly frozen"
        if any(module.training for module in self.modules):
            return "the encoder's own dropout is on. Freeze it as a whole, with +freeze=encoder"
        if any(map(is_adapted, self._stretch.modules())):
            return "a layer of the encoder has a hook or a parametrization"
        return self.augmented and f"{self.augmented} changes the encoder's input in each epoch"

    def _store(self) -> Store | None:
        if self._disk is None or self._obstacle():
            if self.latest is not None:
                log.info("The encoder trains now, so its outputs are no longer cached.")
            # A fused optimizer changes a tensor without raising its version, so the digest must not outlive this.
            self.latest = None
            self._weights = (None, "")
            return None
        tensors = dict(self._stretch.named_parameters()) | dict(self._stretch.named_buffers())
        state = [(tensor.data_ptr(), tensor._version) for tensor in tensors.values()]
        if state != self._weights[0]:
            self._weights = state, content_digest(tensors)
        kind = self._device().type
        precision = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        classes = [type(module).__name__ for module in self._stretch.modules()]
        self.latest = Store(self._disk, digest_of(self._weights[1], classes, self.settings, kind, precision))
        return self.latest

    def _device(self) -> torch.device:
        return next(self._stretch.parameters()).device


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """To the device, without making the host wait for it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def real_places(lengths: Sequence[int], device: torch.device) -> Tensor:
    """(batch, time), true where a place is not padding."""
    return send(torch.arange(max(lengths)) < torch.tensor(lengths)[:, None], device)


def _padded(tensors: list[Tensor], device: torch.device, filler: float) -> tuple[Tensor, list[int]]:
    return send(pad_sequence(tensors, batch_first=True, padding_value=filler), device), [len(t) for t in tensors]
