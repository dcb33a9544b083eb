"""Language codes, from what a user types, a file's suffix or a column's name."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import langcodes

#: In the name of a file or a column, these are far more often words than languages.
_WORDS = ("in", "to", "nr", "ts", "src", "new", "tok", "raw", "mix", "bin", "min")
#: Corpora and tokenizers use both codes for one language.
_USUAL = {"nb": "no", "fil": "tl", "jw": "jv"}


@cache
def known_code(word: str) -> str | None:
    """The shortest code of a language, from any code, a tag such as de-CH or deu_Latn, or an English name."""
    word = word.strip().lower()
    if tag := re.fullmatch(r"([a-z]{2,3})(?:[-_]([a-z]{2,4}))?", word):
        if not langcodes.tag_is_valid(tag[1]):
            return None
        code = str(langcodes.get(tag[1]).prefer_macrolanguage().language)
        code = _USUAL.get(code, code)
        # Nearly any three letters are some language's code.
        has_script = len(tag[2] or "") == 4 and langcodes.tag_is_valid(word)
        is_in_use = len(code) == 2 or langcodes.get(code).speaking_population()
        return code if has_script or (is_in_use and tag[1] not in _WORDS) else None
    with suppress(LookupError):
        found = langcodes.find(word, "en")
        if word.isalpha() or word == found.display_name().lower():  # find passes over further words
            return known_code(str(found.language))
    return None


def english_name(code: str) -> str:
    return langcodes.get(code, normalize=False).language_name() if langcodes.tag_is_valid(code) else code.title()


def closest(tags: Sequence[str], wanted: str) -> str:
    """Of the tags of one language, that with the script and region of ``wanted``, or with the usual ones."""
    if not langcodes.tag_is_valid(wanted):
        wanted = known_code(wanted) or "und"
    return min(tags, key=lambda tag: langcodes.tag_distance(wanted, tag))


def of_files(source: Path, target: Path) -> tuple[str | None, str | None]:
    """As in train.en and train.de.gz, or en.txt and de.txt: the last part of each name that the other lacks."""
    parts = [re.split(r"[._]", file.name) for file in (source, target)]
    one, other = (
        next(filter(None, (known_code(part) for part in reversed(own) if part not in theirs)), None)
        for own, theirs in (parts, parts[::-1])
    )
    return one, other
