"""A Whisper folder for faster-whisper."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ....core.errors import InputError
from ....core.names import Names
from ...common.models.exports import Written, check_range, write_published
from ..audio import RATE, Samples
from .exported import WhisperProgram

WEIGHTS = "model.bin"


def write(
    options: Mapping[str, Any], folder: Path, model: nn.Module, files: Mapping[str, bytes], dtype: str
) -> Written:
    """``options`` are for faster-whisper, which reads no settings of decoding from a folder."""
    if not (find_spec("ctranslate2") and find_spec("faster_whisper")):
        raise InputError("--format ctranslate2 needs another package: pip install faster-whisper")
    from ctranslate2.converters import TransformersConverter

    check_range(Names(model).unique(), dtype)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_published(Path(scratch), model, files, "float32")
        converter = TransformersConverter(scratch, copy_files=["tokenizer.json", "preprocessor_config.json"])
        converted = converter.convert(str(Path(scratch, "converted")), quantization=dtype)
        for file in Path(converted).iterdir():
            file.rename(folder / file.name)
    arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
    usage = (
        "from faster_whisper import WhisperModel\n\n"
        f'segments, _ = WhisperModel(FOLDER).transcribe("clip.wav", {arguments})\n'
        'print("".join(segment.text for segment in segments))'
    )
    return Written("faster-whisper", "ctranslate2", usage, partial(FasterWhisper, folder, options, dtype))


class FasterWhisper(WhisperProgram):
    """With its own defaults (five beams, timestamps, previous text), but for ``options``."""

    def __init__(self, folder: Path, options: Mapping[str, Any], dtype: str, device: torch.device) -> None:
        from ctranslate2 import get_cuda_device_count
        from faster_whisper import WhisperModel

        self._options = options
        settings = {"compute_type": "int8" if dtype == "int8" else "float32", "cpu_threads": torch.get_num_threads()}
        if device.type == "cuda" and get_cuda_device_count():
            with suppress(RuntimeError, ValueError):  # it may be built for other CUDA libraries than torch has brought
                self._model = WhisperModel(str(folder), device="cuda", **settings)
                self.recording(np.zeros(RATE, np.float32), "")
                return
        self._model = WhisperModel(str(folder), device="cpu", **settings)

    def recording(self, samples: Samples, language: str) -> str:
        options = deepcopy(dict(self._options)) | ({"language": language} if language else {})
        segments, _ = self._model.transcribe(samples, **options)
        return "".join(segment.text for segment in segments).strip()
