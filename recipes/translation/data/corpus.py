"""The pairs of a translation job, and their languages."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ....core.errors import InputError, require_choice
from ...common.data.corpus import Corpus, load_corpus
from ...common.data.sources import find_parts
from ...common.schema import SPLITS
from ..schema import TranslationDataConfig
from . import ding, git_messages, languages, smoke
from .pairs import Languages, Pair, Pairs, read_pairs

log = logging.getLogger(__name__)

_DEMOS = {"ding_en_de": ding.corpus, "git_en_de": git_messages.corpus, "smoke": smoke.corpus}


@dataclass(frozen=True, kw_only=True)
class Bitext(Corpus[Pair]):
    languages: Languages

    def fields(self, example: Pair) -> dict[str, Any]:
        return super().fields(example) | {"source": example.source}

    def describe(self) -> list[str]:
        sizes = ", ".join(f"{split} {len(pairs)} pairs" for split, pairs in self.splits.items())
        return [f"Data:  {next(iter(self.splits.values()))[0].file}: {sizes}", *self.describe_mixture()]


def stated_languages(data: TranslationDataConfig) -> Languages:
    source, target = (
        name and (languages.known_code(name) or name) for name in (data.source_language, data.target_language)
    )
    return source, target


def load_pairs(data: TranslationDataConfig, splits: Collection[str], trained: Languages) -> Bitext:
    """The languages are the given ones, else those of the files' names, else ``trained``."""
    source, target = stated_languages(data)
    found = [source, target]
    formats: set[str] = set()

    def demo() -> dict[str, list[str]]:
        require_choice("data.demo", data.demo, _DEMOS)
        first, second = (source, target) if source or target else trained
        folder = _DEMOS[data.demo]()
        codes = ("de", "en") if first == "de" or second == "en" else ("en", "de")
        return {split: [str(folder / f"{split}.{code}") for code in codes] for split in SPLITS}

    def read(given: object) -> Pairs:
        pairs = read_pairs(given, data.columns, (found[0] or trained[0], found[1] or trained[1]))
        if not isinstance(given, list) and pairs.format not in formats:
            log.info("%s: %s", given, pairs.format)
        formats.add(pairs.format)
        for side, (role, named) in enumerate(zip(("source", "target"), pairs.languages, strict=True)):
            expected = found[side] or (None if "train" in splits else trained[side])
            # A key overrules a chance match, as in my_source.txt, and can name a dialect, which has no two-letter code.
            stated = (source, target)[side]
            is_overruled = stated and not (all(pairs.languages) and len(stated) == 2)
            if named and expected and named != expected and not is_overruled:
                raise InputError(
                    f"By its name the {role} of {given} is in {named!r}, not {expected!r}. "
                    f"Give the source first, set data.{role}_language={named}, or rename it."
                )
            found[side] = found[side] or named
        return pairs

    corpus = load_corpus(data, splits, find_parts(data, splits, demo, pools_lists=False), read, "sources")
    return Bitext(**vars(corpus), languages=(found[0] or trained[0], found[1] or trained[1]))
