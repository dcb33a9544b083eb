"""When two examples count as the same one."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

#: Takes training examples and scored ones. Says of each training example whether it gives a scored one away.
LeakFinder = Callable[[Sequence[Any], Sequence[Any]], list[bool]]


class _Punctuation(dict[int, int | None]):
    """A table for ``str.translate`` that deletes punctuation and invisible characters. It fills as it is used."""

    def __missing__(self, code: int) -> int | None:
        category = unicodedata.category(chr(code))
        self[code] = None if category.startswith("P") or category == "Cf" else code
        return self[code]


_PUNCTUATION = _Punctuation()


def text_key(text: str) -> str:
    """Equal for texts that differ only in case, punctuation, spacing or Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(folded.translate(_PUNCTUATION).split()) or folded.strip()


def same_identity(train: Sequence[Any], scored: Sequence[Any]) -> list[bool]:
    identities = {example.identity for example in scored}
    return [example.identity in identities for example in train]
