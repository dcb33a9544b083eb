"""A model's weights in the export's type, written for transformers or for Frostline."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from ...core.checkpoint import save_checkpoint
from ...core.errors import InputError, some
from ...core.names import Names
from ...core.storage.writing import write_safetensors
from .target import WEIGHTS

CONFIG = "config.json"
FLOATS = ("float32", "float16", "bfloat16")


def published_dtype(files: Mapping[str, bytes]) -> str:
    """The type in which the starting model was published, by its config.json."""
    settings = json.loads(files.get(CONFIG, b"{}"))
    return next((settings[key] for key in ("dtype", "torch_dtype") if settings.get(key) in FLOATS), "float32")


def cast(tensors: Mapping[str, Tensor], dtype: str) -> dict[str, Tensor]:
    """Counters and indices keep their type."""
    check_range(tensors, dtype)
    return {name: t.to(getattr(torch, dtype)) if t.is_floating_point() else t for name, t in tensors.items()}


def check_range(tensors: Mapping[str, Tensor], dtype: str) -> None:
    if dtype != "float16":
        return
    largest = torch.finfo(torch.float16).max
    floats = {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}
    if beyond := [name for name, tensor in floats.items() if (tensor.nan_to_num(0, 0, 0).abs() > largest).any()]:
        raise InputError(f"Some weights are too large for float16: {some(beyond, 3)}. Pass --dtype bfloat16.")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)


def write_published(folder: Path, model: nn.Module, files: Mapping[str, bytes], dtype: str) -> None:
    write_safetensors(folder / WEIGHTS["transformers"], cast(Names(model).unique(), dtype))
    write_files(folder, _with_dtype(files, dtype))


def write_own(folder: Path, model: nn.Module, step: int, files: Mapping[str, bytes], dtype: str) -> None:
    """A checkpoint without training state. Leaves ``model`` in that type."""
    check_range(Names(model).unique(), dtype)
    save_checkpoint(folder, model.to(getattr(torch, dtype)), step=step, files=_with_dtype(files, dtype))


def _with_dtype(files: Mapping[str, bytes], dtype: str) -> dict[str, bytes]:
    """transformers loads weights in the type that the config names."""
    if CONFIG not in files:
        return dict(files)
    settings = {key: value for key, value in json.loads(files[CONFIG]).items() if key != "torch_dtype"}
    return {**files, CONFIG: json.dumps(settings | {"dtype": dtype}, indent=2).encode()}
