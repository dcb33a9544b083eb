"""A transcript without times: its spoken words, and where it can be cut."""

import re
from collections import Counter
from collections.abc import Iterable

from ...common.text.spacing import join_text
from ..alignment import split_words
from ..formats import markup
from .mismatch import spelled_words, spelling

_CLOCK = r"\d+(?::\d\d){1,2}(?:[.,]\d+)?"
_TIME_STAMP = re.compile(rf"[\[(]{_CLOCK}[\])]|^{_CLOCK}(?:\s*-+>?\s*{_CLOCK})?(?=\s|$)", re.MULTILINE)
#: Fewer may be times of day that someone says.
_LEAST_TIME_STAMPS = 3
_NAME = re.compile(r"((?:[^\s:：]{1,20} ){0,2}[^\s:：]{1,20}?) ?(?::(?:\s+|$)|：)")
#: What may lie between two words: the end of a sentence or a line, a comma, a space, or anything.
_BORDERS = [re.compile(marks) for marks in (r"[\n.!?…:;。！？；।॥؟۔։።။។]", "[,，、،–—]", r"\s", "")]
#: In the marks between two words, where those of the second begin.
_OPENING = re.compile(r"\n|\s«|\s\S*\Z|[「『（《“‘]+\Z")


class UntimedText:
    def __init__(self, text: str, said: Iterable[str]) -> None:
        """``said`` are the spelled words of the recording's hypotheses."""
        if len(_TIME_STAMP.findall(text)) >= _LEAST_TIME_STAMPS:
            text = _TIME_STAMP.sub("", text)
        lines = markup.spoken_cues([markup.plain_lines(line) for line in text.split("\n")])
        spoken = "\n".join(_without_names(lines, Counter(said)))
        self._split = split_words(f"\n{spoken}\n")
        self.words = list(map(spelling, self._split.words))
        #: Before each word and at the end: from 0, where a sentence ends, to 3, where a pause is least likely.
        self.bonds = [next(n for n, marks in enumerate(_BORDERS) if marks.search(gap)) for gap in self._split.gaps]

    def __getitem__(self, span: range) -> str:
        """Those words as they are written, with their punctuation."""
        if not span:
            return ""
        words, gaps = self._split.words, self._split.gaps
        inner = "".join(gaps[index] + words[index] for index in span[1:])
        text = _parted(gaps[span.start])[1] + words[span.start] + inner + _parted(gaps[span.stop])[0]
        return join_text(line for line in text.split("\n") if any(map(str.isalnum, line)))


def _parted(gap: str) -> tuple[str, str]:
    middle = found.start() if (found := _OPENING.search(gap)) else len(gap)
    return gap[:middle], gap[middle:]


def _without_names(lines: list[str], said: Counter[str]) -> list[str]:
    """What stands before a colon at the start of lines names a speaker, if it is there more often than it is said."""
    starts = [_NAME.match(line) for line in lines]
    counts = Counter(start[1] for start in starts if start)
    names = {name for name in counts if all(said[word] < counts[name] for word in spelled_words(name)[-1:])}
    return [line[s.end() :] if s and s[1] in names else line for line, s in zip(lines, starts, strict=True)]
