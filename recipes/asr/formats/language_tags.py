"""A language however it is written: fr, fra, fr_CA, French or français."""

from contextlib import suppress
from functools import lru_cache

import langcodes


@lru_cache(1024)
def language_of(written: str) -> str | None:
    """Its standard code, without a script or a region. None for what names no language."""
    written = written.strip().replace("_", "-")
    if langcodes.tag_is_valid(written):
        return langcodes.get(written).language
    if langcodes.tag_is_valid(first := written.partition("-")[0]):  # a variant of someone's own, as in en-orig
        return langcodes.get(first).language
    with suppress(LookupError):
        return langcodes.find(written.replace("-", " ")).language
    return None
