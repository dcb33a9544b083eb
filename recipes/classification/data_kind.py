"""Labelled texts in tools/check_data.py."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..common.data.kind import DataKind
from .data import Example, read_texts


def _describe(examples: Sequence[Example]) -> Iterator[str]:
    sizes = Counter(example.target for example in examples).most_common()
    smallest, largest = (f"{label!r} with {rows} rows" for label, rows in (sizes[-1], sizes[0]))
    yield f"Labels:   {len(sizes)}, from {smallest} to {largest}"


LABELS = DataKind(
    columns="Classification:  --columns text=NAME label=NAME",
    is_meant=lambda path, flags: "label" in flags.columns,
    read=lambda path, flags: read_texts(path, flags.columns),
    row=lambda example: {"text": example.text, "label": example.target},
    describe=_describe,
    sizes={"Text words": lambda example: len(example.text.split())},
    keys={"the text": lambda example: example.text},
    texts=lambda example: [(example.id, example.text)],
)
