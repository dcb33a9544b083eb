"""An average of a model's weights over its training steps."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, require_int
from ..freezing.holds import accept_changes, frozen_names, holds_of
from ..names import Names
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

    Call ``update`` after each optimizer step. The first ``start`` calls are passed over, and then
    each ``every``-th counts. ``warmup`` lowers an early decay to (1 + n) / (10 + n). ``offload``
    keeps the average in CPU memory and updates it on a worker thread.
    """

    def __init__(
        self,
        model: nn.Module,
        decay: float | None = None,
        *,
        window: int | None = None,
        start: int = 0,
        every: int = 1,
        warmup: bool = False,
        offload: bool = False,
    ) -> None:
        if decay is not None and not (isinstance(decay, int | float) and 0 <= decay < 1):
            raise InputError(f"decay must be at least 0 and below 1, not {decay!r}.")
        if window is not None:
            require_int("window", window, 1)
            if decay is not None:
                raise InputError("decay and window are two kinds of average. Give one.")
        if warmup and decay is None:
            raise InputError("warmup is for an exponential average, which needs a decay.")
        require_int("start", start, 0)
        require_int("every", every, 1)
        self._index = Names(model)
        self._decay = decay
        self._window = window
        self._start = start
        self._every = every
        self._warmup = warmup
        self._worker = ThreadPoolExecutor(1) if offload else None
        self._pending: Future[None] | None = None
        self._recent: dict[str, Tensor] = {}
        self._earlier: dict[str, Tensor] = {}
        self._applied = False
        self.kind = "ema" if decay is not None else "window" if window is not None else "cumulative"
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
        counts.updates = counts.updates + 1
        counts.recent = counts.recent + 1
        # The worker gets a copy, since the next step may write to the live tensors while it reads.
        live = [self._live(name).to(mean, copy=self._worker is not None) for name, mean in self._recent.items()]
        if self._worker is None:
            self._blend(live, share)
        else:
            self._pending = self._worker.submit(self._blend, live, share)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The model has the averaged weights inside the block, and its own again after it."""
        self.refuse_while_applied()
        self._catch_up(by_value=True)
        own = {name: self._live(name) for name in self._index.unique() if name not in self._frozen_values}
        own = {name: live.to("cpu" if self._worker else live.device, copy=True) for name, live in own.items()}
        self._applied = True
        accept_changes(self._index, own)
        try:
            for name in self._recent if self.updates else ():
                self._live(name).copy_(self._mean(name))
            yield
        finally:
            for name, tensor in own.items():
                self._live(name).copy_(tensor)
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
        self._admit(tensors, {})

    def _admit(self, means: Mapping[str, Tensor], frozen_values: Mapping[str, tuple[Tensor, int]]) -> None:
        """Take in each tensor of the model, with what is known of it so far."""
        self._recent = {}
        self._earlier = {}
        # Those that the fast update may take: it would turn an infinity into NaN.
        self._plain: set[str] = set()
        # A frozen tensor costs no update. Its value is kept for when it is unfrozen.
        self._frozen_values: dict[str, tuple[Tensor, int]] = {}
        frozen = frozen_names(self._index)
        for name in self._index.unique():
            live = self._live(name)
            if _is_float(live) and name not in means and (name in frozen or name in frozen_values):
                self._frozen_values[name] = frozen_values.get(name) or (live.to("cpu", copy=True), live._version)
            elif _is_float(live):
                self._track(name, means.get(name, live), means.get(EARLIER + name, live))

    def _catch_up(self, by_value: bool) -> None:
        self._wait()
        if (index := self._index.current()) is not self._index:
            self._follow(index)
        self._track_changed(by_value)

    def _follow(self, index: Names) -> None:
        """After an edit of the model, a tensor keeps its average wherever it is. A new one starts from its value."""
        old = self._index
        self._index = index
        by_identity = {id(tensor): name for name, tensor in old.unique().items()}
        means: dict[str, Tensor] = {}
        frozen_values = {}
        for name, tensor in index.unique().items():
            # A module may replace its buffer as a matter of course.
            is_own_buffer = name not in old.parameters and name in old.stored and old.owner(name) == index.owner(name)
            was = by_identity.get(id(tensor), name if is_own_buffer else "")
            if was in self._frozen_values and self._frozen_values[was][0].shape == tensor.shape:
                frozen_values[name] = self._frozen_values[was]
            elif was in self._recent and self._recent[was].shape == tensor.shape:
                means |= {name: self._recent[was], EARLIER + name: self._earlier.get(was, self._recent[was])}
        self._admit(means, frozen_values)

    def _live(self, name: str) -> Tensor:
        tensor: Tensor = getattr(*self._index.owner(name))
        return tensor.detach()

    def _track(self, name: str, recent: Tensor, earlier: Tensor) -> None:
        live = self._live(name)
        # The mean of an interval is a difference of two cumulative means, which magnifies their rounding.
        is_wide = self.kind == "cumulative" and not live.is_complex()
        dtype = torch.promote_types(live.dtype, torch.float64 if is_wide else torch.float32)
        device = "cpu" if self._worker or (is_wide and live.is_mps) else live.device
        self._recent[name] = torch.empty_like(live, dtype=dtype, device=device).copy_(recent)
        if name in self._index.parameters and recent.isfinite().all():
            self._plain.add(name)
        if self.kind == "window":
            self._earlier[name] = torch.empty_like(self._recent[name]).copy_(earlier)

    def _track_changed(self, by_value: bool) -> None:
        """A write through ``.data`` raises no version, so now and then the values are compared."""
        for name, (value, version) in list(self._frozen_values.items()):
            module, local = self._index.owner(name)
            live = getattr(module, local)
            is_held = local in holds_of(module)
            is_frozen = not live.requires_grad if isinstance(live, nn.Parameter) else is_held
            if is_frozen and live._version == version and not by_value:
                continue
            is_same = is_frozen and torch.equal(live.detach().to(value), value)
            if is_same or (is_frozen and is_held and not self.updates):  # the latter was loaded after we were made
                self._frozen_values[name] = value if is_same else live.detach().to("cpu", copy=True), live._version
            else:
                del self._frozen_values[name]
                self._track(name, value, value)

    def _share(self) -> float:
        """The weight of the update that is about to be made."""
        counts = self._counts
        if self._decay is None:
            return 1 / (counts.recent + 1)
        if not counts.updates and self._start > counts.since:
            return 1.0
        return 1 - (min(self._decay, (1 + counts.updates) / (10 + counts.updates)) if self._warmup else self._decay)

    def _blend(self, live: list[Tensor], share: float) -> None:
        means = []
        values = []
        for (name, mean), value in zip(self._recent.items(), live, strict=True):
            if share == 1:
                mean.copy_(value)
            elif name in self._plain:
                means.append(mean)
                values.append(value)
            else:
                mean.copy_(_between(mean, value, share))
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


def _is_float(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _between(start: Tensor, end: Tensor, share: float) -> Tensor:
    """A lerp that leaves a mask's infinities as they are."""
    return torch.where(start == end, start, start.lerp(end, share))
