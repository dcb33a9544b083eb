"""The frozen front of a model, whose outputs are computed once and then read from disk."""

import logging
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ....core.freezing.modes import modes_restored
from ....core.storage.digests import content_digest
from ....core.storage.store import expanded
from ..data.cache import cache_root
from ..data.digests import digest_of
from ..schema import CacheConfig
from .devices import own_randomness, send
from .disk_cache import DiskCache
from .layers import has_hook, is_adapted

log = logging.getLogger(__name__)

_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_HEADER = struct.Struct("<4Q")
_WRITER = ThreadPoolExecutor(1, "encoder-cache")
Maker = Callable[[], Tensor]
#: Takes padded inputs, their lengths and a number of stages. Gives the states after those, and their lengths.
Runner = Callable[[Tensor, list[int], int], tuple[Tensor, Sequence[int]]]


def open_cache(config: CacheConfig) -> DiskCache | None:
    folder = expanded(config.dir) if config.dir else cache_root() / "encoder"
    return DiskCache(folder, int(config.max_gb * 1e9)) if config.enabled else None


@cache
def code_digest(task: str) -> str:
    """Changes with a task's source and the libraries under it, so that an edit or an upgrade finds no stale entry."""
    files = [file for folder in (task, "common") for file in sorted((Path(__file__).parents[2] / folder).rglob("*.py"))]
    return digest_of([file.read_bytes() for file in files], torch.__version__, version("transformers"))


@dataclass(frozen=True)
class Store:
    """The outputs of a prefix in one state, its ``scope``. It is a value, so workers may hold one."""

    disk: DiskCache = field(compare=False)
    scope: str

    def read(self, content: object) -> Tensor | None:
        if (data := self.disk.read(digest_of(self.scope, content))) is None:
            return None
        kind, length, width, _ = _HEADER.unpack_from(data)
        return torch.frombuffer(data, dtype=_DTYPES[kind], offset=_HEADER.size).view(length, width)

    def write(self, content: object, states: Tensor) -> None:
        states = states.contiguous().cpu()
        header = _HEADER.pack(_DTYPES.index(states.dtype), *states.shape, 0)
        self.disk.write(digest_of(self.scope, content), header, states.view(-1).view(torch.uint8).numpy().data)


class Inputs:
    """One batch's inputs to a prefix. Each is made only if ``store`` cannot stand in for it.

    ``contents`` say what each input is made from, and how. Without them nothing is stored.
    """

    def __init__(
        self, makers: Sequence[Maker], contents: Sequence[object] | None, store: Store | None, are_costly: bool = False
    ) -> None:
        self.makers: list[Maker] = [cache(make) for make in makers]
        self.contents = contents
        self.found: Sequence[Tensor | None] = ()
        self._are_costly = are_costly
        self.look_up(store)

    def __getstate__(self) -> dict[str, object]:
        """A worker sends the inputs along, but makes no costly one that the store stands in for."""
        makers = [
            None if self._are_costly and states is not None else partial(torch.as_tensor, make())
            for states, make in zip(self.found, self.makers, strict=True)
        ]
        return vars(self) | {"makers": makers}

    def fall_back_on(self, reload: Callable[[], "Inputs"]) -> None:
        """For the inputs that a worker left out, in case the store has changed by the time that the batch is used."""
        again = cache(reload)

        def remake(index: int) -> Tensor:
            return again().makers[index]()

        sent: Sequence[Maker | None] = self.makers
        self.makers = [make or partial(remake, index) for index, make in enumerate(sent)]

    def look_up(self, store: Store | None) -> None:
        self.store = store
        self.found = [*map(store.read, self.contents)] if store and self.contents else [None] * len(self.makers)
        for states, make in zip(self.found, self.makers, strict=True):
            if states is None:
                make()

    def padded(self, device: torch.device, filler: float = 0) -> tuple[Tensor, list[int]]:
        """The inputs as (batch, time, ...), and their lengths."""
        return _padded([make() for make in self.makers], device, filler)


@dataclass(frozen=True)
class Stage:
    """A stretch of an encoder. ``obstacle`` tells what else would make its output vary, if anything does."""

    name: str
    modules: Sequence[nn.Module]
    obstacle: Callable[[], str | None] = lambda: None
    #: A GPU computes it sooner than its output is read, so no cut there ends after it.
    is_cheap: bool = False

    def varies(self) -> str | None:
        """Why a stored output would not be exact."""
        stretch = nn.ModuleList(self.modules)
        if any(parameter.requires_grad for parameter in stretch.parameters()):
            return f"{self.name} is not wholly frozen"
        if any(module.training and module._modules for module in self.modules):
            return f"the dropout of {self.name} is on. Freeze it as a whole, as +freeze=encoder does"
        if any(map(is_adapted, stretch.modules())):
            return f"a layer of {self.name} has a hook or a parametrization"
        return self.obstacle()


def augmented_by(key: str | None) -> Callable[[], str | None]:
    """The obstacle of a stage whose training input that key changes. None for no key."""
    return lambda: key and f"{key} changes the encoder's input in each epoch"


@dataclass(frozen=True)
class Front:
    """A batch's states after ``cut`` stages, as (batch, time, width). At 0 they are its inputs."""

    values: Tensor
    lengths: list[int]
    cut: int


@dataclass
class FrozenPrefix:
    """As many of the encoder's ``stages`` as cannot change, and a store for their outputs.

    ``settings`` is whatever shapes the output besides the weights, the input and the precision.
    A CPU encodes each example alone, so that no entry depends on a batch, unless they are too small to be fast so.
    """

    config: CacheConfig
    encoder: nn.Module
    stages: Sequence[Stage]
    settings: object
    has_small_inputs: bool = False

    def __post_init__(self) -> None:
        self._disk = open_cache(self.config)
        self._weights: tuple[object, str] = (None, "")
        self._most = len(self.stages) if self._disk else 0
        #: That of the last batch, and so the best guess for the next.
        self.latest: Store | None = None
        self.hits = self.misses = 0
        self._has_trained = False
        self._writing: Future[None] | None = None
        #: The size of an epoch's entries in bytes, for a model that can tell.
        self.needed: Callable[[], int] | None = None

    def describe(self) -> str:
        if self._disk is None:
            return "Cache: off (cache.enabled=false)"
        with modes_restored(self.encoder):
            self.encoder.train()
            cut, obstacle = self._cut()
        if not cut:
            return f"Cache: off, since {obstacle}"
        reach = (
            f"up to the end of {self.stages[cut - 1].name}, since {obstacle};"
            if obstacle
            else "while the encoder is frozen,"
        )
        size = f"at most {self.config.max_gb:g} GB"
        if self.needed and (needed := self.needed()):
            share = "all" if needed <= self._disk.limit else f"{self._disk.limit / needed:.0%}"
            size = f"{share} of the training set's {needed / 1e9:.2g} GB fits in cache.max_gb={self.config.max_gb:g},"
        return f"Cache: on {reach} {size} in {self._disk.folder}"

    def has_room_for(self, size: int) -> bool:
        """Whether so many bytes fit beside the training set's entries."""
        return self._disk is not None and size + (self.needed() if self.needed else 0) <= self._disk.limit

    def settle(self, frozen: set[nn.Parameter]) -> list[nn.Parameter]:
        """Never cut past the stages whose parameters are all among ``frozen``. Returns those parameters."""
        stretches = [list(nn.ModuleList(stage.modules).parameters()) for stage in self.stages[: self._most]]
        settled = list(takewhile(frozen.issuperset, stretches))
        self._most = len(settled)
        return [parameter for stretch in settled for parameter in stretch]

    def front(self, inputs: Inputs, run: Runner, filler: float = 0) -> Front:
        """``filler`` pads the inputs."""
        device = self._device()
        cut = 0 if inputs.contents is None else self._cut()[0]
        if inputs.contents is None or (store := self._store(cut, device)) is None:
            return Front(*inputs.padded(device, filler), 0)
        if self._writing:
            self._writing.result()
        if torch.is_grad_enabled() and not self._has_trained:  # training may evict what the scoring before it stored
            store.disk.claim()
            self._has_trained = True
        if store != inputs.store:
            inputs.look_up(store)
        found = {index: send(states, device) for index, states in enumerate(inputs.found) if states is not None}
        missing = [index for index in range(len(inputs.found)) if index not in found]
        self.hits += len(found)
        self.misses += len(missing)
        is_alone = device.type == "cpu" and store.disk.is_writable and not self.has_small_inputs
        for indices in [[index] for index in missing] if is_alone else filter(None, [missing]):
            outputs = self._encode([inputs.makers[index]() for index in indices], run, filler, cut)
            found |= zip(indices, outputs, strict=True)
        self._keep(store, [(inputs.contents[index], found[index]) for index in missing])
        outputs = [found[index] for index in sorted(found)]
        if missing:  # a batch that is run again looks them up again
            inputs.store = None
        return Front(pad_sequence(outputs, batch_first=True), [len(states) for states in outputs], cut)

    def _encode(self, inputs: list[Tensor], run: Runner, filler: float, cut: int) -> list[Tensor]:
        device = self._device()
        with torch.no_grad(), own_randomness(device):
            values, lengths = run(*_padded(inputs, device, filler), cut)
        if cut == len(self.stages) and torch.is_autocast_enabled(device.type):  # the layers that read it would round it
            values = values.to(torch.get_autocast_dtype(device.type))
        return [states[:length] for states, length in zip(values, lengths, strict=True)]

    def _keep(self, store: Store, entries: list[tuple[object, Tensor]]) -> None:
        """A thread waits for a GPU's outputs and writes them, while the step goes on."""

        def write() -> None:
            for content, states in entries:
                store.write(content, states)

        if self._device().type == "cpu":
            write()
        elif entries and store.disk.is_writable:
            self._writing = _WRITER.submit(write)

    def _cut(self) -> tuple[int, str | None]:
        """How many stages can be stored, and why no more."""
        if has_hook(self.encoder):
            return 0, "the encoder has a hook"
        for number, stage in enumerate(self.stages):
            if obstacle := stage.varies() or (number >= self._most and f"{stage.name} is sharded"):
                if number and self.stages[number - 1].is_cheap and self._device().type != "cpu":
                    return 0, f"only {self.stages[number - 1].name} is frozen, which is faster computed than read"
                return number, obstacle
        return len(self.stages), None

    def _device(self) -> torch.device:
        return next(self.encoder.parameters()).device

    def _store(self, cut: int, device: torch.device) -> Store | None:
        if self._disk is None or not cut:
            if self.latest is not None:
                log.info("The encoder trains now, so its outputs are no longer cached.")
            # A fused optimizer changes a tensor without raising its version, so the digest must not outlive this.
            self.latest = None
            self._weights = (None, "")
            return None
        stretch = nn.ModuleList([module for stage in self.stages[:cut] for module in stage.modules])
        tensors = dict(stretch.named_parameters()) | dict(stretch.named_buffers())
        state = [(tensor.data_ptr(), tensor._version) for tensor in tensors.values()]
        if state != self._weights[0]:
            self._weights = state, content_digest(tensors)
        precision = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
        classes = [type(module).__name__ for module in stretch.modules()]
        self.latest = Store(
            self._disk, digest_of(self._weights[1], classes, cut, self.settings, device.type, precision)
        )
        return self.latest


def _padded(tensors: list[Tensor], device: torch.device, filler: float) -> tuple[Tensor, list[int]]:
    return send(pad_sequence(tensors, batch_first=True, padding_value=filler), device), [len(t) for t in tensors]
