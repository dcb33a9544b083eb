"""A Whisper folder for faster-whisper."""

import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import nn

from ...core.errors import InputError
from ...core.names import Names
from ...recipes.asr.whisper.files import WhisperFiles
from ...recipes.asr.whisper.publishing import new_token_limit
from .published import check_range, write_published


def require_packages() -> None:
    if not (find_spec("ctranslate2") and find_spec("faster_whisper")):
        raise InputError("--format ctranslate2 needs another package: pip install faster-whisper")


def write_ctranslate(folder: Path, model: nn.Module, files: Mapping[str, bytes], dtype: str) -> None:
    """By way of the layout of transformers, which CTranslate2's converter reads."""
    from ctranslate2.converters import TransformersConverter

    check_range(Names(model).unique(), dtype)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_published(Path(scratch), model, files, "float32")
        converter = TransformersConverter(scratch, copy_files=["tokenizer.json", "preprocessor_config.json"])
        converted = converter.convert(str(Path(scratch, "converted")), quantization=dtype)
        for file in Path(converted).iterdir():
            file.rename(folder / file.name)


def options(text: WhisperFiles, language: str, has_timestamps: bool) -> dict[str, Any]:
    """What faster-whisper must be told, since it reads no settings of decoding from a folder."""
    chosen: dict[str, Any] = {"language": language or None, "temperature": 0}
    if not has_timestamps:
        chosen["without_timestamps"] = True
    if text.end not in text.suppressed_first:
        chosen["suppress_blank"] = False
    if limit := new_token_limit(text):
        chosen["max_new_tokens"] = limit
    return chosen | {"suppress_tokens": text.suppressed}


def usage(chosen: Mapping[str, Any]) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in chosen.items())
    return (
        "from faster_whisper import WhisperModel\n\n"
        f'segments, _ = WhisperModel(FOLDER).transcribe("clip.wav", {arguments})\n'
        'print("".join(segment.text for segment in segments))'
    )
