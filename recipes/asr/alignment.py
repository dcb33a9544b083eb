"""Word alignment of two transcripts of the same speech, whatever their case and punctuation."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import jiwer

from .scoring import as_words

_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
#: These are part of a word if no space stands beside them, as in "it's", "a.m" and "10:30".
_INNER_MARKS = f"{_APOSTROPHES}.:"


@dataclass(frozen=True)
class Words:
    """A text cut into words. In a script without spaces each letter, with its combining marks, is one."""

    words: Sequence[str]
    #: The spaces, punctuation and symbols before each word, and last those after the final one.
    gaps: Sequence[str]


def split_words(text: str) -> Words:
    words: list[str] = []
    gaps = [""]
    for character in text:
        kind = unicodedata.category(character)[0]
        if kind not in "LMN":
            gaps[-1] += character
        elif words and ((kind == "M" and not gaps[-1]) or _is_one_word(words[-1], gaps[-1], character)):
            words[-1] += gaps[-1] + character
            gaps[-1] = ""
        else:
            words.append(character)
            gaps.append("")
    return Words(words, gaps)


def _is_one_word(word: str, gap: str, following: str) -> bool:
    is_number = gap == "," and word[-1].isdigit() and following.isdigit()
    is_joined = not gap or (len(gap) == 1 and gap in _INNER_MARKS) or is_number
    return is_joined and " " not in as_words(word[0] + following)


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
