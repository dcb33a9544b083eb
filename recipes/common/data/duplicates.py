"""When two examples count as the same one."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

#: Takes training examples and scored ones. Says of each training example whether it gives a scored one away.
LeakFinder = Callable[[Sequence[Any], Sequence[Any]], list[bool]]


@cache
def _counts(character: str) -> bool:
    """False for punctuation and invisible characters."""
    return not unicodedata.category(character).startswith(("P", "Cf"))


def text_key(text: str) -> str:
    """Equal for texts that differ only in case, punctuation, spacing or Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join("".join(filter(_counts, folded)).split()) or folded.strip()


def same_identity(train: Sequence[Any], scored: Sequence[Any]) -> list[bool]:
    identities = {example.identity for example in scored}
    return [example.identity in identities for example in train]
