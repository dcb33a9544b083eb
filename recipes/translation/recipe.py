"""The translation recipe. A task's imports wait until it is built, so that ``--help`` answers at once."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from omegaconf import OmegaConf

from ...core.errors import InputError, located, require_int
from ..common.cli.console import progress
from ..common.data.corpus import Corpus
from ..common.data.lines import read_input
from ..common.data.revisions import at_stored_commits
from ..common.data.sources import check_paths
from ..common.models.checks import check_dropout, check_inherited, check_sizes
from ..common.models.source import Source
from ..common.recipe import Inference, Recipe
from ..common.scoring import Metric
from .schema import TranslateKeys, TranslationConfig

if TYPE_CHECKING:
    from .model import Translator

# conf/demo/ uses it, so that settings which suit a demo corpus never reach the user's own data.
OmegaConf.register_new_resolver("frostline.if_null", lambda value, a, b: a if value is None else b, replace=True)
_LINES_AT_ONCE = 1000


def load_data(config: TranslationConfig, source: Source, splits: Collection[str]) -> Corpus[Any]:
    _check(config, source)
    check_paths(config.data, splits)
    from .data.corpus import load_pairs
    from .pair_record import trained_languages

    return load_pairs(at_stored_commits(config.data, source.run), splits, trained_languages(config, source.run, splits))


def build_model(config: TranslationConfig, source: Source, corpus: Corpus[Any]) -> "Translator":
    _check(config, source)
    if config.model.family == "transformer":
        from .transformer import SmallTransformer

        return SmallTransformer(config, source, corpus)
    from .pretrained import PretrainedTranslator

    return PretrainedTranslator(config, source, corpus)


def choose_metric(config: TranslationConfig, corpus: Corpus[Any]) -> Metric:
    from .data.corpus import Bitext
    from .scoring import Bleu

    return Bleu(corpus.languages[1] if isinstance(corpus, Bitext) else None)


def translate_all(model: "Translator", config: Any, lines: list[str]) -> None:
    model.batcher.warn_of_unread((f"{config.input}:{number}", line) for number, line in enumerate(lines, 1))
    with progress("line", len(lines)) as update:
        for start in range(0, len(lines), _LINES_AT_ONCE):
            print(*model.translate(lines[start : start + _LINES_AT_ONCE]), sep="\n", flush=True)
            update(min(start + _LINES_AT_ONCE, len(lines)), "")


def _sample(config: TranslationConfig, corpus: Corpus[Any]) -> str | None:
    """A file of sources alone, none of which has trained."""
    split = "test" if "test" in corpus.splits else "valid"
    first = corpus.splits[split][0]
    is_cut = config.data.train is not None and getattr(config.data, split) is None
    return first.file if first.file != first.target_file and not is_cut else None


def _check(config: TranslationConfig, source: Source) -> None:
    model = config.model
    with located("model."):
        check_dropout(model, "dropout", "label_smoothing")
        check_sizes(model, "transformer", ("dim", "layers", "heads", "ffn"))
        require_int("max_length", model.max_length, 16)
    check_inherited(model, source.run)
    require_int("data.batch_tokens", config.data.batch_tokens, 1)
    for key, least in [("beams", 1), ("max_length", 2)]:
        if (value := getattr(config.decode, key)) is not None:
            require_int(f"decode.{key}", value, least)
    if not math.isfinite(config.decode.length_penalty or 0):
        raise InputError(f"decode.length_penalty must be a finite number, not {config.decode.length_penalty}.")


_TRANSLATE = """Translate a file. Each line of it gives one line.

Usage: python recipes/translation/translate.py [KEY=VALUE ...]      (installed: frostline translate ...)

  run=RUN input=FILE decode.beams=4    with a run, a checkpoint, an average or an export; input=- is stdin
  model=t5_small input=FILE data.source_language=en data.target_language=fr
"""
_INFERENCE = Inference("translate", TranslateKeys, "input=FILE", _TRANSLATE, read_input, translate_all, _sample)
_PRESETS = {"model": "t5_small", "data": "git_en_de"}
RECIPE = Recipe("translation", load_data, build_model, choose_metric, TranslationConfig, _INFERENCE, _PRESETS)
