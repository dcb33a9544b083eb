"""The settings of the search, and the pieces of a source that is too long for it."""

import copy
import re
from collections.abc import Callable
from typing import Any

from .schema import TranslationConfig

# Where to cut a source that is too long: between sentences, else at a clause, else between words.
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?…][\"”»)]*\s+|[。！？]", r"[,;:]\s+|[，、；]", r"\s+", r".")]


def with_decode_keys(own: Any, config: TranslationConfig, positions: int | None = None) -> Any:
    """A copy of the model's ``own`` GenerationConfig. ``positions`` is the most tokens that its decoder takes."""
    decode = config.decode
    generation = copy.deepcopy(own)
    # A score needs one translation, and the same one each time.
    generation.do_sample = False
    for key in ("temperature", "top_k", "top_p", "num_return_sequences", "return_dict_in_generate"):
        setattr(generation, key, None)
    generation.num_beams = decode.beams or own.num_beams or 1
    if decode.length_penalty is not None:
        generation.length_penalty = decode.length_penalty
    if generation.num_beams == 1:
        generation.length_penalty = generation.early_stopping = None
    elif (own.num_beams or 1) == 1:
        generation.early_stopping = True
    stated = own.max_new_tokens + 1 if own.max_new_tokens else own.max_length
    most = decode.max_length or stated or 2 * config.model.max_length
    generation.max_length = min(most, positions or most)
    generation.max_new_tokens = None
    return generation


def pieces(text: str, fits: Callable[[str], bool]) -> list[str]:
    """``text`` whole, or halved at the best break near its middle until each piece fits."""
    if len(text := text.strip()) < 2 or fits(text):
        return [text]
    ends = next(filter(None, ([m.end() for m in mark.finditer(text) if m.end() < len(text)] for mark in _BREAKS)))
    middle = min(ends, key=lambda end: abs(2 * end - len(text)))
    return [*pieces(text[:middle], fits), *pieces(text[middle:], fits)]
