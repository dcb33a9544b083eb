"""Labels as people write them, and the classes that they stand for."""

import ast
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...core.errors import InputError, some
from ..common.data.tables import text_of
from ..common.data.text_files import one_line

log = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"^(-?\d+)(\.0+|,0)$")


def read_label(row: Mapping[str, Any], column: str) -> str:
    cell = row.get(column)
    if isinstance(cell, str) and cell.startswith("["):  # a list, as pandas writes one into a CSV
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = ast.literal_eval(cell)
    if isinstance(cell, list):
        if len(cell) > 1:
            raise InputError(f"{column!r} is a list of {len(cell)} labels, and a classifier learns one for each text")
        cell = cell[0] if cell else None
    if isinstance(cell, float):  # pandas makes floats of a column of whole numbers that has a gap
        if not (cell.is_integer() or math.isnan(cell)):
            raise InputError(f"{column!r} is {cell:g}, a score and not a class; round it, or write it as text")
        cell = None if math.isnan(cell) else int(cell)
    if not (label := one_line(str(cell) if isinstance(cell, int) else text_of({column: cell}, column))):
        raise InputError(f"{column!r} is empty")
    return label


def label_key(label: str) -> str:
    """Equal for the spellings of one class: in any case or Unicode form, with a final period, and 1 as 1.0."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return _plain_number(folded.rstrip(".") or folded)


def choose_spellings(written: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """Each label as written -> its class: one of ``known`` if that fits, or else its commonest spelling."""
    counts = Counter(written)
    names: dict[str, str] = {}
    for label in (*known, *map(_plain_number, sorted(counts, key=lambda label: (-counts[label], label)))):
        names.setdefault(label_key(label), label)
    classes = {label: label if label in known else names[label_key(label)] for label in counts}
    if changed := [f"{label!r} as {name!r}" for label, name in sorted(classes.items()) if label != name]:
        log.info("Labels that are read as another spelling: %s", some(changed))
    return classes


def _plain_number(label: str) -> str:
    return _WHOLE_NUMBER.sub(r"\1", label)
