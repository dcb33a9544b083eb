"""Sharing an untimed text out among a recording's segments, by one edit distance over the letters of both."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from .mismatch import LETTERS_A_DIGIT

#: Costs for each letter, against leaving it out of both sides. Unrelated texts come out above zero.
_MATCH, _SUBSTITUTION, _GAP = -7, 3, 6
#: A digit is followed by wildcards, which stand for a letter or for nothing.
_WILDCARD = "?"
_WILDCARD_MATCH = 1
#: For each stretch of text that is left out, each segment without text, and a border by its words' bond.
_SKIP, _NO_TEXT = 20, 20
_BORDERS = 0, 10, 20, 25
#: So many words in a row that agree tell roughly where a segment lies. It is sought so many words around there.
_ANCHOR = 3
_REACH = 150
#: A cell holds its cost times this, plus the word at which its stretch began. So a minimum keeps both.
_UNIT = 1 << 28
_NEVER = 1 << 60
Costs = NDArray[np.int64]


def place(words: Sequence[str], bonds: Sequence[int], hypotheses: Sequence[Sequence[str]]) -> list[range]:
    """For each hypothesis, in order, its stretch of ``words``. Any may be empty, and words may be left between."""
    spelled = list(map(_with_wildcards, words))
    offsets = np.array([0, *accumulate(map(len, spelled))])
    letters = np.array(list(map(ord, "".join(spelled))), np.int32)
    borders = np.take(_BORDERS, bonds)
    best = np.full(len(words) + 1, _NEVER // _UNIT)  # for each word, the least cost of all before it
    best[0] = 0
    steps = []
    for hypothesis, (low, high) in zip(hypotheses, _bands(words, hypotheses), strict=True):
        band = slice(low, high + 1)
        places = np.arange(len(best[band]))
        entry = _after_skipping(best[band], borders[band])
        columns = offsets[band] - offsets[low]
        row = np.full(columns[-1] + 1, _NEVER)
        row[columns] = entry // _UNIT * _UNIT + places
        without_text = row[columns] + (_NO_TEXT * _UNIT if hypothesis else 0)
        row = _advanced(row, letters[offsets[low] : offsets[high]], _with_wildcards("".join(hypothesis)))
        ends = np.minimum(row[columns], without_text) + borders[band] * _UNIT
        best[band] = ends // _UNIT
        steps.append((low, (ends % _UNIT).astype(np.int32), (entry % _UNIT).astype(np.int32)))
    end = int(_after_skipping(best[band], borders[band])[-1] % _UNIT) + low
    spans = []
    for low, starts, previous_ends in reversed(steps):
        start = starts[end - low]
        spans.append(range(low + start, end))
        end = low + int(previous_ends[start])
    return spans[::-1]


def _with_wildcards(letters: str) -> str:
    return re.sub(r"\d", rf"\g<0>{_WILDCARD * (LETTERS_A_DIGIT - 1)}", letters)


def _bands(words: Sequence[str], hypotheses: Sequence[Sequence[str]]) -> list[tuple[int, int]]:
    """The first and last border at which to seek each hypothesis, so that the time is in proportion to the length.

    The longest runs are matched first. The fewest edits would scatter an excerpt's words over a whole book.
    """
    said = [word for hypothesis in hypotheses for word in hypothesis]
    runs = ([tuple(side[n : n + _ANCHOR]) for n in range(len(side) - _ANCHOR + 1)] for side in (said, words))
    blocks = SequenceMatcher(None, next(runs), next(runs)).get_matching_blocks()
    anchors = [(-1, 0), *((a + n, b + n) for a, b, size in blocks for n in range(size)), (len(said), len(words))]
    in_said, in_words = zip(*anchors, strict=True)
    edges = np.array([0, *accumulate(map(len, hypotheses))])
    bounds = [np.interp(edges + reach, in_said, in_words) + reach for reach in (-_REACH, _REACH)]
    lows, highs = np.clip(bounds, 0, len(words)).astype(int).tolist()
    return list(zip(lows, highs[1:], strict=False))


def _after_skipping(best: Costs, borders: Costs) -> Costs:
    """As cells: the cost of reaching each word if the text before it may be left out, and from which word."""
    cells = best * _UNIT + np.arange(len(best))
    return np.asarray(np.minimum(cells, np.minimum.accumulate(cells) + (_SKIP + borders) * _UNIT))


def _advanced(row: Costs, written: NDArray[np.int32], said: str) -> Costs:
    """The row of the edit distance after all of ``said``, from the row before it."""
    is_wildcard = written == ord(_WILDCARD)
    is_digit = np.append(is_wildcard[1:], False)[: len(written)] & ~is_wildcard
    is_letter = ~(is_wildcard | is_digit)
    gaps = np.append(0, np.cumsum(np.where(is_wildcard, 0, _GAP))) * _UNIT
    costs = {}
    for letter in said:
        row = np.minimum.accumulate(row - gaps) + gaps
        if letter not in costs:
            is_number = letter == _WILDCARD or letter.isdecimal()
            differing = np.where(is_letter == is_number, _WILDCARD_MATCH, _SUBSTITUTION)
            costs[letter] = np.where((written == ord(letter)) & ~is_wildcard, _MATCH, differing) * _UNIT
        diagonal = row[:-1] + costs[letter]
        row += 0 if letter == _WILDCARD else _GAP * _UNIT
        np.minimum(row[1:], diagonal, out=row[1:])
    return np.asarray(np.minimum.accumulate(row - gaps) + gaps)
