"""The recipes that there are: each folder of recipes/ that has a recipe.py."""

from importlib import import_module
from pathlib import Path

from .. import recipes
from ..recipes.common.recipe import Recipe


def find_recipes() -> dict[str, Recipe]:
    folders = sorted(file.parent.name for file in Path(recipes.__path__[0]).glob("*/recipe.py"))
    modules = [import_module(f"{recipes.__name__}.{folder}.recipe") for folder in folders if folder != "common"]
    return {module.RECIPE.name: module.RECIPE for module in modules}
