"""The job of translate.py."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import InputError, located
from ...core.storage.store import expanded
from ..common.cli.console import progress
from ..common.data.text_files import TextFile, check_text
from .schema import TranslateConfig

if TYPE_CHECKING:
    from .task import TranslationTask

_LINES_AT_ONCE = 1000


def read_input(config: TranslateConfig) -> list[str]:
    if config.input is None:
        raise InputError("Name what to translate: input=FILE, or input=- for standard input.")
    file = expanded(config.input)
    with located("input"), tempfile.TemporaryDirectory() as scratch:
        if config.input == "-" or file.is_fifo():
            with (
                Path(scratch, "stdin").open("wb") as copy,
                sys.stdin.buffer if config.input == "-" else file.open("rb") as pipe,
            ):
                shutil.copyfileobj(pipe, copy)
            file = Path(scratch, "stdin")
        lines = [line for _, line in TextFile(file).all_lines()]
        for number, line in enumerate(lines, 1):
            check_text(line, f"{config.input}:{number}: the line")
    return lines


def translate_all(task: "TranslationTask", config: TranslateConfig, lines: list[str]) -> None:
    with progress("line", len(lines)) as update:
        for start in range(0, len(lines), _LINES_AT_ONCE):
            print(*task.translate(lines[start : start + _LINES_AT_ONCE]), sep="\n", flush=True)
            update(min(start + _LINES_AT_ONCE, len(lines)), "")
