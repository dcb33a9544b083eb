"""Texts with labels: from tables, or a generated demo."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from ..common.data.corpus import Corpus, Reading, load_corpus
from ..common.data.duplicates import text_key
from ..common.data.holding_out import by_class
from ..common.data.sources import find_parts
from ..common.data.tables import read_columns
from ..common.data.text_files import one_line
from ..common.schema import DataConfig

log = logging.getLogger(__name__)

COLUMNS = {"text": ("text", "sentence"), "label": ("label", "category", "class", "intent")}
_OPENINGS = ("I want to", "How do I", "Please help me", "Can you", "I need to", "Is it possible to")
_THINGS = ("my order", "the ticket", "this booking", "my subscription", "the delivery")
_VERBS = {
    "cancel": ("cancel", "drop", "call off"),
    "change": ("change", "edit", "modify"),
    "pay": ("pay for", "settle", "fund"),
}


@dataclass(frozen=True)
class Example:
    id: str
    text: str
    target: str
    set_name: str = ""

    @property
    def name(self) -> tuple[object, ...]:
        return (self.text,)

    @property
    def identity(self) -> object:
        return text_key(self.text)


def read_texts(file: Path, columns: object) -> Reading[Example]:
    reading = Reading[Example]("texts with labels")
    for number, cells in read_columns(file, COLUMNS, columns):
        if isinstance(cells, str):
            reading.faults.append(f"{file}:{number}: {cells}")
        else:
            reading.examples.append(Example(f"{file.name}:{number}", cells[0], one_line(cells[1])))
    return reading


def load_texts(data: DataConfig, splits: Collection[str]) -> Corpus[Example]:
    def demo() -> dict[str, object]:
        log.info("No data.train: the demo is generated from a few templates, and only shows the workflow.")
        return {"train": _OPENINGS[:4], "valid": _OPENINGS[4:5], "test": _OPENINGS[5:]}

    def read(source: str | tuple[str, ...]) -> Reading[Example]:
        if isinstance(source, str):
            return read_texts(Path(source), data.columns)
        rows = product(source, _THINGS, [(label, verb) for label, verbs in _VERBS.items() for verb in verbs])
        return Reading(
            "demo", [Example(text := f"{start} {verb} {thing}", text, label) for start, thing, (label, verb) in rows]
        )

    hold_out = partial(by_class, class_of=lambda example: example.target)
    return load_corpus(data, splits, find_parts(data, splits, demo), read, "texts", hold_out)
