"""Imports point one way."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

from commands import ROOT

SOURCES = sorted(file for folder in ("core", "recipes", "tools") for file in (ROOT / folder).rglob("*.py"))
#: From the top down.
LAYERS = {
    "core": "training averaging checkpoint optim loading storage freezing names selectors errors",
    "recipes/common": "entry launch jobs run recipe task scoring models text data config cli schema",
}


def imports(file):
    package = ".".join(["frostline", *file.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", sorted({file.parent for file in SOURCES}), ids=lambda path: path.name)
def test_imports_point_one_way(folder):
    parts = folder.relative_to(ROOT).parts
    own = f"frostline.{'.'.join(parts[:2])}."  # the public api.py, in recipes/ itself, takes from every task
    allowed = {
        "core": ("frostline.core.",),
        "recipes": (own, "frostline.core", "frostline.conf", "frostline.recipes.common."),
        "tools": ("frostline.",),
    }[parts[0]]
    for file in folder.glob("*.py"):
        for name in imports(file):
            top = name.partition(".")[0]
            assert top not in ("core", "recipes", "tools", "conf"), (file, name)
            assert top != "frostline" or name.startswith(allowed), (file, name)
            if parts[0] == "core":
                assert top in {"frostline", "torch", "numpy", "safetensors", *sys.stdlib_module_names}, (file, name)


@pytest.mark.parametrize("package", LAYERS)
def test_sub_packages_import_only_those_below_them(package):
    order, root = LAYERS[package].split(), ROOT / package
    assert {entry.stem for entry in root.glob("[!_]*")} == set(order)
    prefix = f"frostline.{package.replace('/', '.')}."
    for file in (file for file in root.rglob("*.py") if file != root / "__init__.py"):
        own = Path(file.relative_to(root).parts[0]).stem
        used = {name.removeprefix(prefix).partition(".")[0] for name in imports(file) if name.startswith(prefix)}
        assert used <= set(order[order.index(own) :]), file


def test_hydras_private_modules_are_left_alone():
    assert not [file for file in SOURCES for name in imports(file) if name.startswith("hydra._")]
