"""The translation recipe. A task's imports wait until it is built, so that ``--help`` answers at once."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

from ...core.errors import InputError, located, require_choice, require_int
from ..common.config.saved import Inherited
from ..common.data.lines import read_input
from ..common.data.sources import check_paths
from ..common.models.checks import check_dropout, check_inherited, check_sizes
from ..common.recipe import Inference, Recipe
from ..common.schema import SPLITS
from .schema import TranslateKeys, TranslationConfig
from .translating import translate_all

if TYPE_CHECKING:
    from .task import TranslationTask


def build_task(
    config: TranslationConfig, inherited: Inherited | None, splits: Collection[str] = SPLITS
) -> "TranslationTask":
    model = config.model
    with located("model."):
        require_choice("family", model.family, ["transformer", "t5"])
        check_dropout(model, "dropout", "label_smoothing")
        check_sizes(model, "transformer", ("dim", "layers", "heads", "ffn"))
        require_int("max_length", model.max_length, 16)
    check_inherited(model, inherited)
    require_int("data.batch_tokens", config.data.batch_tokens, 1)
    require_int("decode.beams", config.decode.beams, 1)
    if not math.isfinite(config.decode.length_penalty):
        raise InputError(f"decode.length_penalty must be a finite number, not {config.decode.length_penalty}.")
    check_paths(config.data, splits)
    from .task import TranslationTask

    return TranslationTask(config, inherited, splits)


_TRANSLATE = """Translate a file. Each line of it gives one line.

Usage: python recipes/translation/translate.py [KEY=VALUE ...]      (installed: frostline translate ...)

  run=RUN input=FILE decode.beams=4    with a run, a checkpoint, an average or an export; input=- is stdin
  model=t5_small input=FILE data.source_language=en data.target_language=fr
"""
RECIPE = Recipe(
    "translation",
    TranslationConfig,
    build_task,
    Inference("translate", TranslateKeys, "input=FILE", _TRANSLATE, read_input, translate_all),
    presets={"model": "t5_small", "data": "ding_en_de"},
)
