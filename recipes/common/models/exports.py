"""What the formats of an export share: their declaration, and a model's weights and files in the export's type."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ....core.errors import InputError, some
from ....core.names import Names
from ....core.storage.writing import write_safetensors
from .source import CONFIG

if TYPE_CHECKING:
    from .base import Program

WEIGHTS = "model.safetensors"
FLOATS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Written:
    """What the check and the model card need to know of a written export."""

    #: The program that it is for, and the card's ``library_name``.
    program: str
    library: str
    #: Python that uses the export in ``FOLDER``; for Frostline itself, a command.
    usage: str
    #: Loads it in that program, on a device. None for Frostline itself, and where no way to run it is known.
    open: Callable[[torch.device], "Program"] | None = None
    #: A package that the check needs.
    package: str = ""


@dataclass(frozen=True)
class Format:
    #: The file that holds the weights.
    weights: str
    #: Takes an empty folder, the torch module, the files of its export for transformers, and the type.
    write: Callable[[Path, nn.Module, Mapping[str, bytes], str], Written]
    #: Its default type. None stands for the one in which the starting model was published.
    dtype: str | None = None


@dataclass(frozen=True)
class Comparison:
    """A row of the check: the metric on some examples, from the run and from its export."""

    examples: str
    run: float
    export: float
    has_passed: bool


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
    write_safetensors(folder / WEIGHTS, cast(Names(model).unique(), dtype))
    write_files(folder, with_dtype(files, dtype))


def load_model(folder: Path) -> Any:
    """By transformers alone. In float32, whatever the stored type: few CPUs are quick at 16 bits.

    Left to itself, it would fetch and run kernels from the hub on a GPU.
    """
    import transformers

    (kind,) = json.loads((folder / CONFIG).read_bytes())["architectures"]
    return getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32, use_kernels=False)


def with_dtype(files: Mapping[str, bytes], dtype: str) -> dict[str, bytes]:
    """transformers loads weights in the type that the config names."""
    if CONFIG not in files:
        return dict(files)
    settings = {key: value for key, value in json.loads(files[CONFIG]).items() if key != "torch_dtype"}
    return {**files, CONFIG: json.dumps(settings | {"dtype": dtype}, indent=2).encode()}
