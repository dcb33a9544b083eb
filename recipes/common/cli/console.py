"""The terminal: plans and results on stdout; logs, progress and errors on stderr."""

import io
import logging
import operator
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ....core.errors import Fix, InputError

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 10
_QUIET_LIBRARIES = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_VERBOSITY": "error"}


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


def explain(error: BaseException, spell: Callable[[Fix], str]) -> str:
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
    """Show Frostline's log, and keep other libraries' warnings from the user."""
    ours = logging.getLogger("frostline")
    root = logging.getLogger()
    if any(isinstance(handler, _Handler) for handler in ours.handlers):
        yield
        return
    handler = _Handler()
    silence = logging.NullHandler()
    level = ours.level
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)
    root.addHandler(silence)
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may have letters that the locale lacks
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(level)
        root.removeHandler(silence)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yields ``update(done, note)``: a bar on a terminal, and a line now and then in a log file."""
    if not (sys.stderr.isatty() and is_first_rank()):
        last = time.monotonic()

        def write_line(done: int, note: str) -> None:
            nonlocal last
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                log.info("%s %d/%d  %s", label, done, total, note)

        yield write_line
        return
    from rich import progress as bars
    from rich.console import Console

    title, remark = (bars.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}"))
    columns = [title, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), remark]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, completed=done, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)
