"""Joining text in scripts with and without spaces between words."""

import unicodedata
from collections.abc import Iterable

#: How Unicode's names begin for the letters of scripts without spaces.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def join_text(pieces: Iterable[str]) -> str:
    """The pieces with a space between them, but none within Chinese, Japanese, Thai and the like."""
    text = ""
    for piece in filter(None, map(str.strip, pieces)):
        needs_space = text and not _closes_up(text[-1], piece[0])
        text += f" {piece}" if needs_space else piece
    return text


def _closes_up(last: str, first: str) -> bool:
    return _is_wide_punctuation(last) or _is_wide_punctuation(first) or (_is_unspaced(last) and _is_unspaced(first))


def _is_wide_punctuation(character: str) -> bool:
    """Such as 。 and 「, which have their space built in."""
    return unicodedata.category(character)[0] == "P" and unicodedata.east_asian_width(character) in "WF"


def _is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith((*_UNSPACED_SCRIPTS, "IDEOGRAPHIC"))
