"""Turning SIGTERM and Ctrl-C into a request to stop after the step."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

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
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = (signal.SIGINT, signal.SIGTERM, *_also)
            self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
