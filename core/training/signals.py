"""Turning SIGTERM and Ctrl-C into a request to stop after the step."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

#: How long a validation may go on after a signal. torchrun kills its workers 30 s after a SIGTERM.
GRACE_SECONDS = 10.0
#: The signals that ``also_stopping_on`` has added.
_also: list[signal.Signals] = []


@contextmanager
def also_stopping_on(numbers: Sequence[signal.Signals]) -> Iterator[None]:
    _also[:] = numbers
    try:
        yield
    finally:
        _also.clear()


class StopRequest:
    """Inside the ``with`` block, ``signal`` holds the number of the signal that came, or 0."""

    def __init__(self) -> None:
        self.signal = 0
        self._since = 0.0
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = (signal.SIGINT, signal.SIGTERM, *_also)
            self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def is_overdue(self) -> bool:
        return bool(self.signal) and time.monotonic() - self._since >= GRACE_SECONDS

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self._since = self._since or time.monotonic()
        self.signal = number
