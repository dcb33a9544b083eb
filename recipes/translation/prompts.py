"""How a pretrained model is told its languages: by its tokenizer's tags, or by a prefix to the source."""

import re
from collections.abc import Collection
from typing import Any

from ...core.errors import InputError, did_you_mean, some
from .data import languages
from .data.pairs import Languages
from .pair_record import task_prefixes
from .schema import TranslationDataConfig

#: A token that names the target language at the start of a source, as in ">>deu<<" and "<2de>".
_TARGET_TOKEN = re.compile(r">>(.+)<<|<2([a-z]{2,3}(?:_\w+)?)>")
_UNTOLD = (
    "This model must be told the languages, and no file or column name gives them. "
    "Pass data.source_language=en data.target_language=de, say."
)


def language_tags(tokenizer: Any, pair: Languages, data: TranslationDataConfig) -> tuple[str, str]:
    """The tokenizer's ``src_lang`` and ``tgt_lang`` for a pair, such as eng_Latn, en_XX or en."""
    tags = getattr(tokenizer, "lang_code_to_id", None) or [tag for tag in tokenizer.get_added_vocab() if tag[0] != "<"]
    return (
        _choose("data.source_language", tags, pair[0], data.source_language, tokenizer.src_lang),
        _choose("data.target_language", tags, pair[1], data.target_language, tokenizer.tgt_lang),
    )


def prefix(tokenizer: Any, settings: Any, pair: Languages, data: TranslationDataConfig) -> str:
    """``settings`` is the model's config."""
    matches = filter(None, map(_TARGET_TOKEN.fullmatch, tokenizer.get_vocab()))
    tokens = {match[1] or match[2]: match[0] for match in matches}
    stated = task_prefixes(getattr(settings, "task_specific_params", None))
    if (own := stated.get(pair)) is not None and not (tokens and data.target_language):
        return own
    if tokens:
        return tokens[_choose("data.target_language", tokens, pair[1], data.target_language, None)] + " "
    if not (settings.model_type == "t5" or any(stated.values())):
        return ""
    source, target = pair
    if not (source and target):
        raise InputError(_UNTOLD)
    return f"translate {languages.english_name(source)} to {languages.english_name(target)}: "


def _choose(key: str, tags: Collection[str], code: str | None, stated: str | None, saved: str | None) -> str:
    """``stated`` is what the user has typed, and ``saved`` the tag that the tokenizer came with."""
    if stated and stated in tags:
        return stated
    if code is None:
        raise InputError(_UNTOLD)
    if not (fitting := sorted(tag for tag in tags if languages.known_code(tag) == code)):
        way_out = did_you_mean(stated or code, tags) or f" It has {some(sorted(tags), 8)}."
        raise InputError(f"{key}: the model's tokenizer has no tag for {stated or code!r}.{way_out}")
    if saved in fitting and stated in (None, code):
        return str(saved)
    return languages.closest(fitting, stated or code)
