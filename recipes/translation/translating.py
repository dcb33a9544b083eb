"""The job of translate.py."""

from typing import TYPE_CHECKING

from ..common.cli.console import progress
from .schema import TranslateConfig

if TYPE_CHECKING:
    from .model import Translator

_LINES_AT_ONCE = 1000


def translate_all(model: "Translator", config: TranslateConfig, lines: list[str]) -> None:
    model.batcher.warn_of_unread((f"{config.input}:{number}", line) for number, line in enumerate(lines, 1))
    with progress("line", len(lines)) as update:
        for start in range(0, len(lines), _LINES_AT_ONCE):
            print(*model.translate(lines[start : start + _LINES_AT_ONCE]), sep="\n", flush=True)
            update(min(start + _LINES_AT_ONCE, len(lines)), "")
