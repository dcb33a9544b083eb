"""The lines that a model is to be run on: a file's, or those of standard input."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from ....core.errors import InputError, located
from ....core.storage.store import expanded
from .text_files import TextFile, check_text


def read_input(config: Any) -> list[str]:
    if config.input is None:
        raise InputError("Name the lines to read: input=FILE, or input=- for standard input.")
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
