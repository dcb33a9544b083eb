"""The terminal: plans and results on stdout; logs, progress and errors on stderr."""

import io
import logging
import operator
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ....core.errors import Hint, InputError

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 10
#: Python itself shows these only to those who write the code.
_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
#: Other libraries' messages that say nothing about the user's run. Every other one is shown.
_KNOWN_NOISE = re.compile(
    # Whisper's generate says these two of the settings that it passes to itself.
    r"Passing `generation_config` together with generation-related arguments"
    r"|Both `max_new_tokens` \(=\d+\) and `max_length`"
    # Public models need no token.
    r"|You are sending unauthenticated requests to the HF Hub"
)


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def say(text: str = "") -> None:
    if is_first_rank():
        print(text, flush=True)


def write_utf8() -> None:
    """For stdout that is data, and so must not depend on the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Aligned columns. Nothing is wrapped or cut, so that any cell can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.rjust if column in right else str.ljust for column in range(len(widths))]
    lines = ("  ".join(map(operator.call, aligns, row, widths)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def count(number: float) -> str:
    if number >= 1e6:
        return f"{number / 1e6:.1f}M"
    return f"{number / 1e3:.1f}k" if number >= 1e3 else f"{number:g}"


def figure(cell: str | float | None) -> str:
    """A table's cell as text. A score below 1, such as a loss, keeps two digits."""
    if isinstance(cell, float):
        return f"{cell:.2g}" if 0 < abs(cell) < 1 else f"{cell:.1f}"
    return "-" if cell is None else str(cell)


def explain(error: BaseException, spell: Callable[[Hint], str]) -> str:
    if isinstance(error, InputError):
        return error.render(spell)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    return str(error)


def print_error(message: str) -> None:
    print("error: " + message.strip().replace("\n", "\n       "), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time: the progress bar redirects it while it is drawn.
        label = "warning: " if record.levelno >= logging.WARNING else ""
        if is_first_rank():
            print(label + self.format(record), file=sys.stderr, flush=True)


@contextmanager
def our_messages_only() -> Iterator[None]:
    """Show Frostline's log and other libraries' warnings, without their known noise."""
    ours = logging.getLogger("frostline")
    if any(isinstance(handler, _Handler) for handler in ours.handlers):
        yield
        return
    handler = _Handler()
    level = ours.level
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may have letters that the locale lacks
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with _python_warnings_shown(), _logged_noise_hidden():
            yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(level)


@contextmanager
def _python_warnings_shown() -> Iterator[None]:
    """Each once, in our form, and without the line of source that Python adds."""
    shown: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *where: Any, **options: Any) -> None:
        text = str(message).strip()
        if not (issubclass(category, _FOR_DEVELOPERS) or text in shown or _KNOWN_NOISE.search(text)):
            shown.add(text)
            log.warning("%s", text)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextmanager
def _logged_noise_hidden() -> Iterator[None]:
    """Libraries add their loggers and handlers when they are imported, so only the records can be reached now."""
    make_record = logging.getLogRecordFactory()

    def marked(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if not str(record.name).startswith("frostline") and _KNOWN_NOISE.search(str(record.msg)):
            record.levelno = logging.NOTSET - 1  # below the level of every handler
        return record

    logging.setLogRecordFactory(marked)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make_record)


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yields ``update(done, note)``: a bar on a terminal, and a line now and then in a log file."""
    if not (sys.stderr.isatty() and is_first_rank()):
        last = time.monotonic()

        def write_line(done: int, note: str) -> None:
            nonlocal last
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                log.info("%s %d/%s  %s", label, done, total or "?", note)

        yield write_line
        return
    from rich import progress as bars
    from rich.console import Console

    title, remark = (bars.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}"))
    columns = [title, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), remark]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, completed=done, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)
