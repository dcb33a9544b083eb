"""Recognising, from its text alone, a hypothesis in which the decoder got stuck."""

import re
from collections.abc import Mapping
from typing import Any

#: A loop adds at least this many characters. A stammer or a short run of digits adds fewer.
_CHARACTERS = 40
_THRICE_IN_A_ROW = re.compile(r"(.{1,400}?)\1{2,}")


def is_looping(row: Mapping[str, Any]) -> bool:
    """True if the prediction's hypothesis repeats a stretch of text far more than its reference does."""
    hypothesis = row.get("hypothesis")
    if not isinstance(hypothesis, str) or (repeated := _repeated_characters(hypothesis)) < _CHARACTERS:
        return False
    return repeated >= _CHARACTERS + 2 * _repeated_characters(str(row.get("reference", "")))


def _repeated_characters(text: str) -> int:
    """The length of the longest repetition, without its first round."""
    text = " ".join(text.casefold().split()) + " "
    # The pattern takes quadratic time, and most texts have no ten characters twice.
    windows = [text[start : start + 10] for start in range(len(text) - 9)]
    if len(set(windows)) == len(windows):
        return 0
    return max((len(found[0]) - len(found[1]) for found in _THRICE_IN_A_ROW.finditer(text)), default=0)
