"""The language pairs that a run or a model's folder says it translates."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..common.config.saved import SourceRun
from ..common.data.corpus import Corpus
from ..common.models.source import CONFIG, Source
from .data.corpus import Bitext, stated_languages
from .data.languages import known_code
from .data.pairs import Languages, Pair
from .schema import TranslationConfig

LANGUAGES = "languages.json"


def job_languages(config: TranslationConfig, source: Source, corpus: Corpus[Pair]) -> Languages:
    if isinstance(corpus, Bitext):
        return corpus.languages
    stated, trained = stated_languages(config.data), trained_languages(config, source.run, ())
    return stated[0] or trained[0], stated[1] or trained[1]


def trained_languages(config: TranslationConfig, run: SourceRun | None, splits: Collection[str]) -> Languages:
    """Those of the weights, for a job that does not bring training data of its own."""
    if "train" in splits and (run is None or run.config["data"]["train"] != config.data.train):
        return None, None
    if run is not None:
        return stored_languages(run)
    with suppress(OSError, ValueError, KeyError, TypeError):  # an export names exactly one pair
        (pair,) = task_prefixes(json.loads(Path(config.model.name, CONFIG).read_bytes())["task_specific_params"])
        return pair
    return None, None


def stored_languages(run: SourceRun) -> Languages:
    source, target = (name and (known_code(name) or name) for name in run.checkpoint.record(LANGUAGES))
    return source, target


def task_prefixes(tasks: Any) -> dict[Languages, str | None]:
    """From a config's task_specific_params: each pair that it names, and that pair's prefix."""
    names = (re.fullmatch(r"translation_(.+)_to_(.+)", task) for task in tasks or ())
    return {
        (known_code(name[1]) or name[1], known_code(name[2]) or name[2]): tasks[name[0]].get("prefix")
        for name in filter(None, names)
    }


def as_task(pair: Languages, prefix: str) -> dict[str, Any]:
    """The entry of task_specific_params for a pair."""
    return {f"translation_{pair[0]}_to_{pair[1]}": {"prefix": prefix}} if all(pair) else {}
