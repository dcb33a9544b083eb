"""The labelled texts of a job: from tables, or a generated demo."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ..common.data.corpus import Corpus, Reading, load_corpus
from ..common.data.holding_out import by_class
from ..common.data.sources import find_parts
from ..common.data.text_files import one_line
from ..common.schema import DataConfig
from .data import Example, read_texts
from .labels import choose_spellings, label_key

log = logging.getLogger(__name__)

_OPENINGS = ("I want to", "How do I", "Please help me", "Can you", "I need to", "Is it possible to")
_THINGS = ("my order", "the ticket", "this booking", "my subscription", "the delivery")
_VERBS = {
    "cancel": ("cancel", "drop", "call off"),
    "change": ("change", "edit", "modify"),
    "pay": ("pay for", "settle", "fund"),
}


@dataclass(frozen=True)
class Texts(Corpus[Example]):
    #: The classes in the order of the data's ClassLabel, if it has one.
    classes: Sequence[str] = ()

    def fields(self, example: Example) -> dict[str, Any]:
        return super().fields(example) | {"source": example.text}


def load_texts(data: DataConfig, splits: Collection[str], known: Sequence[str] = ()) -> Corpus[Example]:
    """``known`` are the labels of a trained head. They stay apart and keep their spelling."""
    formats: set[str] = set()
    declared: set[tuple[str, ...]] = set()

    def demo() -> dict[str, object]:
        log.info("No data.train: the demo is generated from a few templates, and only shows the workflow.")
        return {"train": _OPENINGS[:4], "valid": _OPENINGS[4:5], "test": _OPENINGS[5:]}

    def read(source: str | tuple[str, ...]) -> Reading[Example]:
        if not isinstance(source, str):
            return _demo(source)
        reading = read_texts(Path(source), data.columns)
        if reading.format not in formats:
            log.info("%s: %s", source, reading.format)
        formats.add(reading.format)
        declared.update([tuple(reading.classes)] if reading.classes else [])
        return reading

    exact = set(known)
    by_key = {label_key(label): label for label in reversed(known)}

    def class_of(example: Example) -> str:
        key = label_key(example.target)
        return example.target if example.target in exact else by_key.get(key, key)

    hold_out = partial(by_class, class_of=class_of)
    corpus = load_corpus(data, splits, find_parts(data, splits, demo), read, "texts", hold_out)
    classes = choose_spellings((example.target for split in corpus.splits.values() for example in split), known)
    for examples in corpus.splits.values():
        examples[:] = [replace(example, target=classes[example.target]) for example in examples]
    order = map(one_line, declared.pop()) if len(declared) == 1 else ()
    return Texts(**vars(corpus), classes=[classes.get(name, name) for name in order])


def _demo(openings: Sequence[str]) -> Reading[Example]:
    rows = product(openings, _THINGS, [(label, verb) for label, verbs in _VERBS.items() for verb in verbs])
    texts = [(f"{opening} {verb} {thing}", label) for opening, thing, (label, verb) in rows]
    return Reading("demo", [Example(text, text, label) for text, label in texts])
