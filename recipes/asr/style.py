"""Finding the training transcripts that are in capitals, or lack case or punctuation."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Flag, auto

from .alignment import split_words
from .formats.manifest import Example

#: Unicode counts these as punctuation, but they stand for words, or come in pairs.
_NO_MARKS = "\"'#%&*/@\\§·\N{KATAKANA MIDDLE DOT}"
_SCRIPTS_WITHOUT_MARKS = ("THAI", "LAO")
#: A file with fewer rows is judged with its folder, and a folder with fewer with the rest of its source.
_LEAST_ROWS = 3
#: So many words in capitals are no acronym.
_SENTENCE_WORDS = 3
#: Where this share of the rows are sentences in capitals, a short row in capitals is no acronym either.
_CAPITALS_SHARE = 0.05


class Fault(Flag):
    """What a transcript's style lacks, or has too much of."""

    CAPITALS = auto()
    NO_CASE = auto()
    NO_PUNCTUATION = auto()


_DESCRIPTIONS = {
    Fault.CAPITALS: "in capitals",
    Fault.NO_CASE: "without case",
    Fault.NO_PUNCTUATION: "without punctuation",
}


def describe_faults(faults: Iterable[Fault]) -> str:
    found = {single for fault in faults for single in fault}
    return ", ".join(description for fault, description in _DESCRIPTIONS.items() if fault in found)


def is_mark(character: str) -> bool:
    """Punctuation that shapes a sentence, as opposed to apostrophes, hyphens, quotes and brackets."""
    return unicodedata.category(character) == "Po" and character not in _NO_MARKS


def is_sentence_in_capitals(text: str) -> bool:
    return _Traits.of(text).is_sentence_in_capitals


@dataclass(frozen=True)
class _Traits:
    words: int
    #: Whether its script has case, and punctuation.
    takes_case: bool
    takes_marks: bool
    has_capital: bool
    has_mark: bool
    starts_with_capital: bool
    is_in_capitals: bool
    is_sentence_in_capitals: bool

    @classmethod
    def of(cls, text: str) -> "_Traits":
        split = split_words(text)
        letters = list(filter(str.isalpha, text))
        counts = Counter(letters).items()
        upper = sum(count for letter, count in counts if letter != letter.lower())
        lower = sum(count for letter, count in counts if letter != letter.title())
        takes_case = 2 * (upper + lower) > len(letters)
        is_in_capitals = takes_case and upper >= 9 * lower  # which leaves room for "McDONALD" and "ß"
        long_words = sum(len(word) > 1 and word[0].isalpha() for word in split.words)
        return cls(
            words=len(split.words),
            takes_case=takes_case,
            takes_marks=bool(
                split.words and not unicodedata.name(split.words[0][0], "").startswith(_SCRIPTS_WITHOUT_MARKS)
            ),
            has_capital=upper > 0,
            has_mark=any(map(is_mark, set("".join(split.gaps)))),
            starts_with_capital=takes_case and letters[0].isupper(),
            is_in_capitals=is_in_capitals,
            is_sentence_in_capitals=is_in_capitals and long_words >= _SENTENCE_WORDS,
        )


def find_faults(examples: Sequence[Example]) -> dict[Example, Fault]:
    """The examples whose style would spoil a model's. A row is judged among the others of its file and source."""
    faults: dict[Example, Fault] = {}
    for group in _groups(examples):
        judged = _judge([_Traits.of(example.text) for example in group])
        faults |= {example: fault for example, fault in zip(group, judged, strict=True) if fault}
    return {example: faults[example] for example in examples if example in faults}


def _groups(examples: Sequence[Example]) -> Iterable[list[Example]]:
    def places(example: Example) -> list[tuple[str, str]]:
        return [(example.set_name, example.file), (example.set_name, os.path.dirname(example.file) + os.sep)]

    sizes = Counter(place for example in examples for place in places(example))
    groups = defaultdict(list)
    for example in examples:
        large = (place for place in places(example) if sizes[place] >= _LEAST_ROWS)
        groups[next(large, (example.set_name, ""))].append(example)
    return groups.values()


def _judge(rows: Sequence[_Traits]) -> list[Fault]:
    cased = [row for row in rows if row.takes_case]
    sentences = sum(row.is_sentence_in_capitals for row in cased)
    has_capitals = sentences > _CAPITALS_SHARE * len(cased) or _mostly((row, row.is_in_capitals) for row in cased)

    def in_capitals(row: _Traits) -> bool:
        return row.is_sentence_in_capitals or (has_capitals and row.is_in_capitals)

    # The rows in capitals have another origin than the rest, so each part is judged alone.
    parts = {side: [row for row in rows if in_capitals(row) == side] for side in (False, True)}
    lacks_case = _mostly((row, not row.has_capital) for row in parts[False] if row.takes_case)
    lacks_marks = {
        side: _mostly((row, not row.has_mark) for row in part if row.takes_marks) for side, part in parts.items()
    }

    def fault_of(row: _Traits) -> Fault:
        fault = Fault.CAPITALS if in_capitals(row) else Fault(0)
        if not fault and row.starts_with_capital and row.has_mark:
            return fault
        if not fault and lacks_case and row.takes_case:
            fault |= Fault.NO_CASE
        if lacks_marks[in_capitals(row)] and row.takes_marks:
            fault |= Fault.NO_PUNCTUATION
        return fault

    return list(map(fault_of, rows))


def _mostly(verdicts: Iterable[tuple[_Traits, bool]]) -> bool:
    """By words, since a fragment such as "sixty" has neither a capital nor a mark in any style."""
    return sum(row.words if verdict else -row.words for row, verdict in verdicts) > 0
