"""The shipped tasks, for the tools that serve all of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..recipes.asr import recipe as asr
from ..recipes.asr.schema import AsrConfig
from ..recipes.common.recipe import BuildTask
from ..recipes.common.schema import Config
from ..recipes.translation import recipe as translation
from ..recipes.translation.schema import TranslationConfig


class Recipe(NamedTuple):
    schema: type[Config]
    build: BuildTask
    #: How to run an exported folder.
    usage: str


def recipe_of(config: Mapping[str, Any]) -> Recipe:
    if "decode" in config:
        return Recipe(TranslationConfig, translation.build_task, "frostline translate run=THIS_FOLDER input=FILE")
    return Recipe(AsrConfig, asr.build_task, "frostline transcribe run=THIS_FOLDER audio=FILE_OR_FOLDER")
