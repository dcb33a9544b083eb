"""The formats that a model can be exported in: Frostline's, those of transformers and PEFT, and its own."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...core.checkpoint import save_checkpoint
from ...core.names import Names
from ...core.storage import store
from ...recipes.common.config.saved import CONFIG, NOTES, SourceRun
from ...recipes.common.config.yaml_files import dump
from ...recipes.common.models import exports, peft
from ...recipes.common.models.base import Model, Program, Published
from ...recipes.common.models.exports import Format, Written
from ...recipes.common.recipe import Recipe
from ...recipes.common.schema import Config
from .adapter import write_adapter
from .privacy import public_config, public_name


@dataclass(frozen=True)
class Source:
    """What is exported."""

    recipe: Recipe
    config: Config
    saved: SourceRun


def formats_of(source: Source, model: Model[Any], published: Published | None) -> dict[str, Format]:
    """By name. The first is the default."""

    def frostline(folder: Path, module: nn.Module, files: Mapping[str, bytes], dtype: str) -> Written:
        """A checkpoint without training state."""
        recipe = source.recipe
        notes = json.dumps({"recipe": recipe.name, "experiment": None})
        files = {**files, CONFIG: dump(public_config(source.config)).encode(), NOTES: notes.encode()}
        exports.check_range(Names(module).unique(), dtype)
        module.to(getattr(torch, dtype))
        save_checkpoint(folder, module, step=source.saved.checkpoint.step, files=exports.with_dtype(files, dtype))
        use = recipe.inference
        job, keys = (use.name, use.usage) if use else (f"evaluate {recipe.name}", "data.test=PATH")
        return Written("Frostline", "frostline", f"frostline {job} run=THIS_FOLDER {keys}")

    if published is None:
        return {"frostline": Format(store.WEIGHTS, frostline)}

    def opener(folder: Path, load: Callable[[Path], Any]) -> Callable[[torch.device], Program] | None:
        program = published.program
        return None if program is None else lambda device: program(folder, load(folder).to(device))

    def transformers(folder: Path, module: nn.Module, files: Mapping[str, bytes], dtype: str) -> Written:
        exports.write_published(folder, module, files, dtype)
        return Written("transformers", "transformers", published.usage, opener(folder, exports.load_model))

    def adapter(folder: Path, module: nn.Module, files: Mapping[str, bytes], dtype: str) -> Written:
        base = write_adapter(folder, model, source.saved.checkpoint, source.config, files, dtype)
        load = partial(base.load, source.config.model.name)
        return Written("PEFT", "peft", base.usage(public_name(source.config)), opener(folder, load), "peft")

    return {
        "transformers": Format(exports.WEIGHTS, transformers),
        "frostline": Format(store.WEIGHTS, frostline),
        "peft": Format(peft.WEIGHTS, adapter),
        **published.formats,
    }
