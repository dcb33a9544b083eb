"""An average of a model's weights over its training steps."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, require_int, some
from ..freezing.holds import Hold, accept_changes, check_still_frozen, holds_of
from ..names import Names, is_dense, local_part
from ..storage.store import EARLIER


@dataclass
class _Counts:
    kind: str
    #: The step after which this average began.
    since: int = 0
    calls: int = 0
    updates: int = 0
    #: A window is two blocks: a finished one of ``earlier`` updates, and the ``recent`` ones.
    recent: int = 0
    earlier: int = 0


class RunningAverage:
    """An exponential average (``decay``), a mean of recent updates (``window``), or else a mean of all.

    With ``degree`` it is the polynomial-decay average of Shamir and Zhang (2013): update n weighs about
    n ** degree. Its span is thus a fixed part of the run, however long that turns out to be.

    Call ``update`` after each optimizer step. The first ``start`` calls are passed over, and then
    each ``every``-th counts. ``warmup`` lowers an early decay to (1 + n) / (10 + n). ``offload``
    keeps the average in CPU memory and updates it on a worker thread.
    """

    _recent: dict[str, Tensor]
    _earlier: dict[str, Tensor]

    def __init__(
        self,
        model: nn.Module,
        decay: float | None = None,
        *,
        window: int | None = None,
        degree: int | None = None,
        start: int = 0,
        every: int = 1,
        warmup: bool = False,
        offload: bool = False,
    ) -> None:
        if decay is not None and not (isinstance(decay, int | float) and 0 <= decay < 1):
            raise InputError(f"decay must be at least 0 and below 1, not {decay!r}.")
        if window is not None:
            require_int("window", window, 1)
        if degree is not None:
            require_int("degree", degree, 1)
        settings = {"ema": decay, "window": window, "polynomial": degree}
        kinds = [kind for kind, setting in settings.items() if setting is not None]
        if len(kinds) > 1:
            raise InputError("decay, window and degree are three kinds of average. Give one.")
        if warmup and decay is None:
            raise InputError("warmup is for an exponential average, which needs a decay.")
        require_int("start", start, 0)
        require_int("every", every, 1)
        self._index = Names(model)
        self._decay = decay
        self._window = window
        self._degree = degree or 0
        self._start = start
        self._every = every
        self._warmup = warmup
        self._worker = ThreadPoolExecutor(1) if offload else None
        self._pending: Future[None] | None = None
        self._applied = False
        self.kind = kinds[0] if kinds else "cumulative"
        self.restore(None, {}, 0)

    @property
    def updates(self) -> int:
        """How many sets of weights have gone into the average."""
        return self._counts.updates

    def update(self) -> None:
        self.refuse_while_applied()
        counts = self._counts
        counts.calls += 1
        if counts.calls <= self._start or (counts.calls - self._start) % self._every:
            return
        self._catch_up(by_value=(counts.updates + 1).bit_count() == 1)
        if counts.recent >= (self._window or float("inf")):
            self._earlier, self._recent = self._recent, self._earlier
            counts.earlier = counts.recent
            counts.recent = 0
        share = self._share()
        counts.updates += 1
        counts.recent += 1
        live = [self._values(name) for name in self._recent]
        if self._worker is None:
            self._blend(live, share)
        else:  # it gets a copy, since the next step may write to the live tensors while it reads
            self._pending = self._worker.submit(self._blend, [tensor.to("cpu", copy=True) for tensor in live], share)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The model has the averaged weights inside the block, and its own again after it."""
        self.refuse_while_applied()
        self._catch_up(by_value=True)
        live = {name: self._values(name) for name in self._index.unique() if name not in self._frozen}
        own = {name: tensor.to(self._recent.get(name, tensor).device, copy=True) for name, tensor in live.items()}
        self._applied = True
        accept_changes(self._index, own)
        try:
            for name in self._recent if self.updates else ():
                live[name].copy_(self._mean(name))
            yield
        finally:
            for name, tensor in own.items():
                self._values(name).copy_(tensor)
            accept_changes(self._index, own)
            self._applied = False

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """For ``save_checkpoint``. A tensor that was always frozen is its own average, and is left out."""
        self.refuse_while_applied()
        self._catch_up(by_value=True)
        return asdict(self._counts), self._recent | {EARLIER + name: mean for name, mean in self._earlier.items()}

    def restore(self, counts: Mapping[str, Any] | None, tensors: Mapping[str, Tensor], step: int) -> None:
        """For ``load_checkpoint``. What ``tensors`` lacks starts from the model's present weights."""
        self._wait()
        self._index = self._index.current()
        self._counts = _Counts(**counts) if counts else _Counts(self.kind, since=step, calls=step)
        self._recent = {}
        self._earlier = {}
        #: Those that a plain lerp may take: it would turn an infinity into NaN.
        self._finite: set[str] = set()
        #: A frozen tensor costs no update. Its hold, or else its value and version, serve for when it is unfrozen.
        self._frozen: dict[str, Hold | tuple[Tensor, int]] = {}
        for name in self._index.unique():
            live = self._live(name)
            if not (live.is_floating_point() or live.is_complex()):
                continue
            if name in tensors or not self._set_aside(name):
                self._track(name, tensors.get(name, live), tensors.get(EARLIER + name, live))

    def follow_sharding(self, convert: Callable[[str, Tensor], Tensor]) -> None:
        """The model has just been sharded or gathered. ``convert`` does the same to the values of a named tensor."""
        self._wait()
        self._index = self._index.current()
        self._recent = {name: convert(name, mean) for name, mean in self._recent.items()}
        self._earlier = {name: convert(name, mean) for name, mean in self._earlier.items()}
        self._frozen = self._frozen | {
            name: (convert(name, value), self._live(name)._version) for name, value, _ in self._frozen_values()
        }

    def _values(self, name: str) -> Tensor:
        """A sharded tensor is averaged in parts, each on its own rank."""
        return local_part(self._live(name).detach())

    def _frozen_values(self) -> Iterator[tuple[str, Tensor, int]]:
        """The value and version that a tensor had when it was frozen, for each one that no hold vouches for."""
        for name, known in list(self._frozen.items()):
            value, version = (known.last_value, -1) if isinstance(known, Hold) else known
            if value is not None:
                yield name, local_part(value), version

    def _live(self, name: str) -> Tensor:
        """Looked up each time, since a module may replace its buffer."""
        tensor: Tensor = getattr(*self._index.owner(name))
        return tensor

    def _set_aside(self, name: str, value: Tensor | None = None) -> bool:
        """False for a tensor that is not frozen. ``value`` is a copy of it, if there is one already."""
        module, local = self._index.owner(name)
        live = self._live(name)
        if hold := holds_of(module).get(local):
            hold.wants_last_value = True
            self._frozen[name] = hold
        elif isinstance(live, nn.Parameter) and not live.requires_grad:
            self._frozen[name] = live.to("cpu", copy=True) if value is None else value, live._version
        return name in self._frozen

    @torch.no_grad()
    def _track(self, name: str, recent: Tensor, earlier: Tensor) -> None:
        live = self._values(name)
        # The mean of an interval is a difference of two cumulative means, which magnifies their rounding.
        is_wide = self.kind == "cumulative" and not live.is_complex()
        dtype = torch.promote_types(live.dtype, torch.float64 if is_wide else torch.float32)
        device = "cpu" if self._worker or (is_wide and live.is_mps) else live.device
        self._recent[name] = torch.empty_like(live, dtype=dtype, device=device).copy_(recent)
        if name in self._index.parameters and recent.isfinite().all():
            self._finite.add(name)
        if self.kind == "window":
            self._earlier[name] = torch.empty_like(self._recent[name]).copy_(earlier)

    def _catch_up(self, by_value: bool) -> None:
        """Take in what has been unfrozen, or has changed. A write through ``.data`` shows only ``by_value``."""
        self._wait()
        self._refuse_edits()
        if by_value:
            check_still_frozen(self._index.modules[""])
        for name, value, version in self._frozen_values():
            live = self._live(name)
            is_whole = is_dense(live)  # ranks that judged by their own parts might disagree
            if (by_value and is_whole) or live.requires_grad or live._version != version:
                del self._frozen[name]
                if not (is_whole and torch.equal(live.to(value), value) and self._set_aside(name, value)):
                    self._track(name, value, value)

    def _refuse_edits(self) -> None:
        def layout(index: Names) -> set[tuple[str, int, torch.Size]]:
            return {(name, id(index.parameters.get(name)), tensor.shape) for name, tensor in index.unique().items()}

        index = self._index.current()
        if index is not self._index and (edited := sorted({name for name, *_ in layout(index) ^ layout(self._index)})):
            raise InputError(f"Added, removed or replaced: {some(edited)}. Make the RunningAverage after any edit.")
        self._index = index

    def _share(self) -> float:
        """The weight of the update that is about to be made."""
        counts = self._counts
        if self._decay is None:
            return (self._degree + 1) / (self._degree + 1 + counts.recent)
        if not counts.updates and self._start > counts.since:
            return 1.0
        return 1 - (min(self._decay, (1 + counts.updates) / (10 + counts.updates)) if self._warmup else self._decay)

    def _blend(self, live: list[Tensor], share: float) -> None:
        """Values of another type are converted one at a time, so that no second copy of the model is made."""
        means = []
        values = []
        for (name, mean), value in zip(self._recent.items(), live, strict=True):
            if share == 1:
                mean.copy_(value)
            elif name not in self._finite:
                mean.copy_(_between(mean, value.to(mean), share))
            elif (value.dtype, value.device) != (mean.dtype, mean.device):
                mean.lerp_(value.to(mean), share)
            else:
                means.append(mean)
                values.append(value)
        if means:
            torch._foreach_lerp_(means, values, share)

    def _mean(self, name: str) -> Tensor:
        counts = self._counts
        if not counts.earlier:
            return self._recent[name]
        return _between(self._earlier[name], self._recent[name], counts.recent / (counts.recent + counts.earlier))

    def _wait(self) -> None:
        pending = self._pending
        self._pending = None
        if pending is not None:
            pending.result()

    def refuse_while_applied(self) -> None:
        if self._applied:
            raise InputError("The averaged weights are in the model. Do this outside 'with average.applied()'.")


def _between(start: Tensor, end: Tensor, share: float) -> Tensor:
    """A lerp that leaves a mask's infinities as they are."""
    return torch.where(start == end, start, start.lerp(end, share))
