"""Word alignment of two transcripts of the same speech, whatever their case and punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import jiwer

from .scoring import as_words

#: Over the characters' kinds. Some marks are part of a word, as in "it's", "a.m", "10:30" and "1,000".
_WORD = re.compile(r"UM*|[LMN]+(?:(?:['\N{RIGHT SINGLE QUOTATION MARK}.:]|(?<=N),(?=N))[LMN]+)*")


@dataclass(frozen=True)
class Words:
    """A text cut into words. In a script without spaces each letter, with its combining marks, is one."""

    words: Sequence[str]
    #: The spaces, punctuation and symbols before each word, and last those after the final one.
    gaps: Sequence[str]


def split_words(text: str) -> Words:
    spans = [word.span() for word in _WORD.finditer("".join(map(_kind, text)))]
    borders = [0, *(border for span in spans for border in span), len(text)]
    pieces = [text[start:end] for start, end in pairwise(borders)]
    return Words(pieces[1::2], pieces[::2])


@cache
def _kind(character: str) -> str:
    """For _WORD: a letter (L), one of a script without spaces (U), a number (N), a combining mark (M), or itself."""
    kind = unicodedata.category(character)[0]
    if kind == "L" and " " in as_words(2 * character):
        return "U"
    return kind if kind in "LMN" else character


def align(reference: Sequence[str], hypothesis: Sequence[str], language: str | None = None) -> dict[int, int]:
    """Place in ``reference`` -> place in ``hypothesis``, for the words that agree under the fewest edits."""
    if not (reference and hypothesis):
        return {}
    sides = (" ".join(comparable(word, language) for word in words) for words in (reference, hypothesis))
    (chunks,) = jiwer.process_words(next(sides), next(sides)).alignments
    return {
        chunk.ref_start_idx + offset: chunk.hyp_start_idx + offset
        for chunk in chunks
        if chunk.type == "equal"
        for offset in range(chunk.ref_end_idx - chunk.ref_start_idx)
    }


def comparable(word: str, language: str | None = None) -> str:
    """The word without case and inner marks, so that "ITS" equals "it's"."""
    return as_words(word, language).replace(" ", "") or word
