"""Each format of an export: how it is written, how it is used, and the program that checks it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ...core.errors import InputError
from ...core.names import Names
from ...recipes.asr.whisper.model import WhisperModel
from ...recipes.common.config.saved import CONFIG, NOTES, SourceRun
from ...recipes.common.config.yaml_files import dump
from ...recipes.common.models.base import Model, Program, Published
from ...recipes.common.recipe import Recipe
from ...recipes.common.schema import Config
from . import adapter, ctranslate, ggml, programs
from .privacy import public_config, public_files, public_name
from .published import write_own, write_published

#: Loads the export on a device.
Opener = Callable[[torch.device], Program]
_UNKNOWN_TASK = "Frostline does not know how transformers runs this task"


@dataclass(frozen=True)
class Source:
    """What is exported."""

    recipe: Recipe
    config: Config
    saved: SourceRun


@dataclass(frozen=True)
class Written:
    """What the check and the model card need to know of a written export."""

    #: The name of the program that it is for.
    program: str
    #: A fenced block of code, and the card's metadata.
    usage: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    #: None for Frostline itself, and where ``unchecked`` gives a reason.
    open: Opener | None = None
    unchecked: str = ""
    #: True for a Whisper that the program cannot run on long recordings.
    lacks_timestamps: bool = False


def write(layout: str, folder: Path, source: Source, model: Model[Any], dtype: str) -> Written:
    if layout == "frostline":
        return _frostline(folder, source, model, dtype)
    if layout in ("ctranslate2", "ggml") and not isinstance(model, WhisperModel):
        raise InputError(f"--format {layout} is for Whisper. Leave --format out.")
    if layout in ("ctranslate2", "ggml") and isinstance(model, WhisperModel) and model.text.added_words:
        raise InputError(f"--format {layout} would take added words for timestamps. Leave --format out.")
    if (published := model.publish()) is None:
        raise InputError("transformers has no class for this model. Leave --format out.")
    published = replace(published, files=public_files(published.files))
    writers = {"transformers": _transformers, "peft": _peft, "ctranslate2": _ctranslate2, "ggml": _ggml}
    written = writers[layout](folder, source, model, published, dtype)
    return replace(written, lacks_timestamps=isinstance(model, WhisperModel) and not model.has_timestamps)


def _frostline(folder: Path, source: Source, model: Model[Any], dtype: str) -> Written:
    recipe = source.recipe
    files = public_files(model.files())
    files[CONFIG] = dump(public_config(source.config)).encode()
    files[NOTES] = json.dumps({"recipe": recipe.name, "experiment": None}).encode()
    write_own(folder, model.module, source.saved.checkpoint.step, files, dtype)
    command = f"evaluate {recipe.name} run=THIS_FOLDER data.test=PATH"
    if recipe.inference:
        command = f"{recipe.inference.name} run=THIS_FOLDER {recipe.inference.usage}"
    return Written("Frostline", f"```sh\nfrostline {command}\n```", {"library_name": "frostline"})


def _transformers(folder: Path, source: Source, model: Any, published: Published, dtype: str) -> Written:
    write_published(folder, model.module, published.files, dtype)
    opener = _in_transformers(folder, published, partial(programs.load_model, folder))
    return Written(
        "transformers",
        _python(published.usage),
        {"library_name": "transformers", **published.card},
        opener,
        "" if opener else _UNKNOWN_TASK,
    )


def _peft(folder: Path, source: Source, model: Any, published: Published, dtype: str) -> Written:
    adapter.write_adapter(folder, model, source.saved.checkpoint, source.config, published.files, dtype)
    base = adapter.Base.of(published.files)
    name = public_name(source.config)
    opener = _in_transformers(folder, published, partial(base.load, source.config.model.name, folder))
    unchecked = "" if opener else _UNKNOWN_TASK
    return Written(
        "PEFT",
        _python(base.usage(name), "" if name else 'BASE = "path/to/the/starting/model"\n'),
        {"library_name": "peft", **published.card},
        opener,
        unchecked or _missing("peft"),
    )


def _ctranslate2(folder: Path, source: Source, model: Any, published: Published, dtype: str) -> Written:
    ctranslate.write_ctranslate(folder, model.module, published.files, dtype)
    options = ctranslate.options(model.text, model.only_language, model.has_timestamps)
    metadata = {"library_name": "ctranslate2", **published.card}
    opener = partial(programs.FasterWhisper, folder, options, dtype)
    return Written("faster-whisper", _python(ctranslate.usage(options)), metadata, opener)


def _ggml(folder: Path, source: Source, model: Any, published: Published, dtype: str) -> Written:
    ggml.write_ggml(folder, Names(model.module).stored, published.files, dtype)
    options = ggml.options(model.only_language, model.has_timestamps, model.text.end not in model.text.suppressed_first)
    return Written(
        "whisper.cpp",
        _python(ggml.usage(options)),
        {"library_name": "whisper.cpp", **published.card},
        lambda device: programs.WhisperCpp(folder, options),
        _missing("pywhispercpp"),
    )


def _in_transformers(folder: Path, published: Published, load: Callable[[], Any]) -> Opener | None:
    if (program := published.program) is None:
        return None
    return lambda device: program(folder, load().to(device))


def _missing(package: str) -> str:
    return "" if find_spec(package) else f"the check needs another package (pip install {package})"


def _python(code: str, preamble: str = "") -> str:
    return f'```python\n{preamble}FOLDER = "path/to/this/folder"\n{code}\n```'
