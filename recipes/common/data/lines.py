"""The lines that a model is to be run on: a file's, or those of standard input."""

import sys
from typing import Any

from ....core.errors import InputError, located
from ....core.storage.store import expanded
from .text_files import TextFile, check_text


def read_input(config: Any) -> list[str]:
    if config.input is None:
        raise InputError("Name the lines to read: input=FILE, or input=- for standard input.")
    with located("input"):
        file = TextFile(expanded(config.input), sys.stdin.buffer.read() if config.input == "-" else None)
        lines = [line for _, line in file.all_lines()]
        for number, line in enumerate(lines, 1):
            check_text(line, f"{config.input}:{number}: the line")
    return lines
