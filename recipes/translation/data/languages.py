"""Language codes, from what a user types, a file's suffix or a column's name."""

import re
from functools import cache
from pathlib import Path

_THREE_LETTERS = {
    "eng": "en",
    "deu": "de",
    "ger": "de",
    "fra": "fr",
    "fre": "fr",
    "spa": "es",
    "ron": "ro",
    "zho": "zh",
}


@cache
def _names() -> dict[str, str]:
    # A table of a hundred languages that we already depend on.
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    return dict(LANGUAGES)


def known_code(word: str) -> str | None:
    """From a code, a locale such as de-CH, or an English name."""
    word = word.strip().lower()
    short = re.sub(r"^([a-z]{2,3})[-_][a-z]{2,4}$", r"\1", word)
    short = _THREE_LETTERS.get(short, short)
    return short if short in _names() else next((code for code, name in _names().items() if name == word), None)


def english_name(code: str) -> str:
    return _names().get(code, code).title()


def of_files(source: Path, target: Path) -> tuple[str | None, str | None]:
    """As in train.en and train.de.gz, or en.txt and de.txt: the last part of each name that the other lacks."""
    parts = [re.split(r"[._]", file.name) for file in (source, target)]
    one, other = (
        next(filter(None, (known_code(part) for part in reversed(own) if part not in theirs)), None)
        for own, theirs in (parts, parts[::-1])
    )
    return one, other
