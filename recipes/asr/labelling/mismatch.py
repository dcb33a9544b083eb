"""How far a text is from the teacher's hypothesis, in letters, so that a near miss counts for little."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import jiwer

from ..alignment import align, comparable, split_words

#: A digit that the other side spells out may take so many letters.
LETTERS_A_DIGIT = 9
#: Added to every length, since a teacher easily mishears most of one short word.
_LEEWAY = 4
_ACCENTS = re.compile("[\u0300-\u036f]")


@dataclass(frozen=True)
class Mismatch:
    #: From 0, for the same words, to 1.
    share: float
    #: The most letters in a row that only the text has, and that only the hypothesis has.
    unsaid: int
    unwritten: int


def compare(text: str, hypothesis: str) -> Mismatch:
    written, said = spelled_words(text), spelled_words(hypothesis)
    agreeing = [(-1, -1), *align(written, said).items(), (len(written), len(said))]
    gaps = [
        _edits("".join(written[before[0] + 1 : after[0]]), "".join(said[before[1] + 1 : after[1]]))
        for before, after in pairwise(agreeing)
    ]
    surpluses = [surplus for _, surplus in gaps]
    # A teacher mishears more than it drops or adds, so a difference in length counts twice.
    errors = sum(edits for edits, _ in gaps) + abs(sum(surpluses))
    length = max(sum(map(len, written)), sum(map(len, said)))
    return Mismatch(min(errors / (length + _LEEWAY), 1), max(surpluses), -min(surpluses))


def spelled_words(text: str) -> list[str]:
    return list(map(spelling, split_words(text).words))


@lru_cache(1 << 16)
def spelling(word: str) -> str:
    """Without case or accents. A wide character is a syllable, and so is written twice."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", comparable(word))) or word
    return "".join(letter * (2 if unicodedata.east_asian_width(letter) == "W" else 1) for letter in plain)


def _edits(written: str, said: str) -> tuple[int, int]:
    """The edit distance, and by how many letters ``written`` is longer. A number may be spelled out on one side."""
    surplus = len(written) - len(said)
    if not (written and said):
        return abs(surplus), surplus
    found = jiwer.process_characters(written, said)
    edits = found.substitutions + found.deletions + found.insertions
    spelled, figures = sorted([written, said], key=_digits)
    allowance = min(LETTERS_A_DIGIT * (_digits(figures) - _digits(spelled)), len(spelled) - _digits(spelled))
    explained = min(max(len(spelled) - len(figures), 0), allowance)
    surplus -= explained if surplus > 0 else -explained
    return max(edits - allowance, abs(surplus)), surplus


def _digits(letters: str) -> int:
    return sum(map(str.isdigit, letters))
