"""A transcript's case and punctuation apart from its words, and copying them from a model's hypothesis.

A pattern is the text with each word replaced by "w". Digits before it give the word's case, letter by letter: "1w" is
capitalised, "0w" in lower case and "101w" as in "McDonald". A bare "w" stays as it is written. So the pattern
"1w, 0w?" turns "WELL WHY" into "Well, why?".
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from .alignment import Words, align, comparable, split_words
from .scoring import has_own_casing
from .style import Fault, is_mark, is_sentence_in_capitals

_WORD = re.compile("([01]*)w")
_SENTENCE_END = re.compile(r"[.?!…։。？！]")
_OPENING_MARKS = "¿¡"
#: As "Mr." and "p.m.", whose full stop belongs to the word.
_ABBREVIATION = re.compile(r"[A-Z][a-z]{1,2}|.*\..*")
_ENGLISH_I = re.compile(r"i(\W(m|d|ll|ve))?")
_LOWER = "0"
_CAPITALISED = "1"


def apply_pattern(pattern: str, text: str, language: str) -> str:
    words = iter(split_words(text).words)
    return _WORD.sub(lambda found: _in_case(next(words), found[1], language), pattern)


def _in_case(word: str, case: str, language: str) -> str:
    if not case:
        return word
    dotted = has_own_casing(language)
    lower = word.replace("İ", "i").replace("I", "\N{LATIN SMALL LETTER DOTLESS I}" if dotted else "i").lower()

    def capital(letter: str) -> str:
        upper = "İ" if dotted and letter == "i" else letter.title()
        return upper if len(upper) == 1 else letter

    digits = iter(case)
    return "".join(capital(c) if c.isalpha() and next(digits, "0") == "1" else c for c in lower)


def _case_of(word: str) -> str:
    return "".join("1" if c != c.lower() else "0" for c in word if c.isalpha()).rstrip("0") or _LOWER


@dataclass(frozen=True)
class Draft:
    """A transcript to restyle, and what the model wrote for its audio."""

    text: str
    fault: Fault
    hypothesis: str
    language: str

    @cached_property
    def ours(self) -> Words:
        return split_words(self.text)

    @cached_property
    def theirs(self) -> Words:
        """A hypothesis that shouts gives only its punctuation and its first capital."""
        is_shouted = is_sentence_in_capitals(self.hypothesis)
        return split_words(self.hypothesis.capitalize() if is_shouted else self.hypothesis)

    @cached_property
    def agreeing(self) -> dict[int, int]:
        return align(self.ours.words, self.theirs.words, self.language)

    @cached_property
    def own_cases(self) -> dict[int, str]:
        """The model's case for each of our words that agrees, unless it only marks the start of a sentence."""
        cases = {}
        for index, theirs in self.agreeing.items():
            case = _case_of(self.theirs.words[theirs])
            if (
                case != _CAPITALISED
                or self.follows_abbreviation(theirs)
                or not _starts_sentence(self.theirs.gaps, theirs)
            ):
                cases[index] = case
        return cases

    def follows_abbreviation(self, index: int) -> bool:
        """For a place in the hypothesis."""
        has_stop = index > 0 and self.theirs.gaps[index].startswith(".")
        return has_stop and bool(_ABBREVIATION.fullmatch(self.theirs.words[index - 1]))


def copy_patterns(drafts: Sequence[Draft]) -> list[str]:
    """For each draft, the pattern that mends its fault with the model's case and punctuation."""
    names = _names(drafts)
    return [_pattern(draft, names) for draft in drafts]


def _names(drafts: Sequence[Draft]) -> set[str]:
    """The words that the model mostly capitalises within a sentence. They stay so where it mishears them."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for draft in drafts:
        for index, case in draft.own_cases.items():
            counts[comparable(draft.ours.words[index], draft.language)][case[0]] += 1
    return {word for word, cases in counts.items() if cases[_CAPITALISED] > cases[_LOWER]}


def _pattern(draft: Draft, names: Collection[str]) -> str:
    gaps = _punctuated(draft) if Fault.NO_PUNCTUATION in draft.fault else draft.ours.gaps
    needs_case = bool(draft.fault & (Fault.CAPITALS | Fault.NO_CASE))
    words = []
    for index, word in enumerate(draft.ours.words):
        case = _own_case(draft, index, names)
        is_new_start = gaps[index] != draft.ours.gaps[index]
        if case == _LOWER and (needs_case or is_new_start) and _takes_initial(draft, gaps, index):
            case = _CAPITALISED
        words.append("w" if case == _case_of(word) or word.lower() == word.upper() else f"{case}w")
    return "".join(gap + word for gap, word in zip_longest(gaps, words, fillvalue=""))


def _own_case(draft: Draft, index: int, names: Collection[str]) -> str:
    """The word's case, wherever in a sentence it stands. The user's own capitals stay."""
    word = draft.ours.words[index]
    written = _case_of(word)
    if Fault.CAPITALS not in draft.fault and (Fault.NO_CASE not in draft.fault or written != _LOWER):
        return written
    if draft.language == "en" and _ENGLISH_I.fullmatch(word.lower()):
        return _CAPITALISED
    return draft.own_cases.get(index) or (_CAPITALISED if comparable(word, draft.language) in names else _LOWER)


def _takes_initial(draft: Draft, gaps: Sequence[str], index: int) -> bool:
    """Whether the word starts a sentence, and the model does not write that start in lower case."""
    theirs = draft.agreeing.get(index) if index else 0
    if theirs is None or not draft.theirs.words or not _starts_sentence(draft.theirs.gaps, theirs):
        return _starts_sentence(gaps, index)
    return _starts_sentence(gaps, index) and not draft.theirs.words[theirs][0].islower()


def _starts_sentence(gaps: Sequence[str], index: int) -> bool:
    return not index or bool(_SENTENCE_END.search(gaps[index]))


def _punctuated(draft: Draft) -> list[str]:
    """Our gaps, with the model's marks at both ends and beside each word that agrees."""
    ours, theirs = draft.ours, draft.theirs
    if not theirs.words:
        return list(ours.gaps)
    sources: dict[int, int] = {}
    for index, their_place in draft.agreeing.items():
        if not draft.follows_abbreviation(their_place):
            sources.setdefault(index, their_place)
        sources[index + 1] = their_place + 1
    # The ends of the hypothesis are ours, and nothing within ours.
    sources = {index: source for index, source in sources.items() if 0 < source < len(theirs.words)}
    sources |= {0: 0, len(ours.words): len(theirs.words)}
    gaps = list(ours.gaps)
    for index, source in sources.items():
        if not any(map(is_mark, gaps[index])):
            gaps[index] = _with_marks(gaps[index], theirs.gaps[source], is_inner=0 < index < len(ours.words))
    return gaps


def _with_marks(ours: str, theirs: str, is_inner: bool) -> str:
    """Our gap with the marks of the model's. Our hyphens, apostrophes and symbols stay beside their words."""
    marks = "".join(c for c in theirs if is_mark(c) or c.isspace())
    if not marks.strip() or (is_inner and ours and " " not in ours):
        return ours
    closing, space, opening = ours.partition(" ")
    if not is_inner:
        return marks.lstrip() + ours if marks.strip()[0] in _OPENING_MARKS else ours + marks.rstrip()
    # A mark that the model sets without a space must not join two of our words.
    return closing + marks + (space if marks.isascii() and " " not in marks else "") + opening
