"""The tasks that the tools know."""

from ..recipes.asr.data_kind import SPEECH
from ..recipes.asr.recipe import RECIPE as ASR
from ..recipes.classification.data_kind import LABELS
from ..recipes.classification.recipe import RECIPE as CLASSIFICATION
from ..recipes.common.recipe import Recipe
from ..recipes.translation.data_kind import PAIRS
from ..recipes.translation.recipe import RECIPE as TRANSLATION

#: A user's own task joins through ``tools.cli.run``. Nothing is ever imported because a stored run names it.
RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in (ASR, CLASSIFICATION, TRANSLATION)}
#: In the order in which check_data.py tries them on a file.
DATA_KINDS = (SPEECH, LABELS, PAIRS)
