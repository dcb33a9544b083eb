"""Checks of the model keys that the tasks have in common."""

from collections.abc import Sequence
from typing import Any

from ....core.errors import InputError, require_int
from ..config.saved import SourceRun


def check_dropout(model: Any, *keys: str) -> None:
    for key in keys:
        if not 0 <= (getattr(model, key) or 0) < 1:
            raise InputError(f"{key} must be at least 0 and below 1, not {getattr(model, key)}.")


def check_sizes(model: Any, ours: str, sizes: Sequence[str]) -> None:
    """``ours`` is the family that is built from ``sizes``. The others come from the hub."""
    for size in sizes:
        if model.family == ours:
            require_int(size, getattr(model, size), 1)
        elif getattr(model, size) is not None:
            raise InputError(f"{size} is a size of the {ours.title()}. {model.name} has its own.")
    if model.family == ours and model.name != ours:
        fault = "name is for hub models, so choose their family with model=."
        raise InputError(f"{fault} Give a {ours.title()}'s weights with init=.")
    if model.dim and model.heads and model.dim % model.heads:
        raise InputError(f"dim ({model.dim}) must be a multiple of model.heads ({model.heads}).")


def check_inherited(model: Any, inherited: SourceRun | None) -> None:
    """Refuse the changes that no tensor's name or shape would show."""
    if inherited is None:
        return
    saved = inherited.config["model"]
    if saved["family"] != model.family:
        fault = f"{inherited.checkpoint.folder} is a {saved['family']} model, not {model.family}."
        raise InputError(f"{fault} Leave model= out.")
    if saved["heads"] != model.heads:
        raise InputError(
            f"These weights were trained with model.heads={saved['heads']}, and would mean nothing with another."
        )
