"""An export as other programs run it. None of our model code takes part."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from ...core.errors import InputError
from ...recipes.asr.audio import RATE, Samples
from ...recipes.asr.batches import read_example
from .published import CONFIG
from .target import WEIGHTS

#: A level of ggml's log.
_GGML_ERROR = 4


@runtime_checkable
class LongForm(Protocol):
    def recording(self, samples: Samples, language: str) -> str:
        """The transcript of audio of any length, by the model's timestamps. No ``language`` means the export's own."""


def load_model(folder: Path) -> Any:
    """In float32, whatever the stored type: few CPUs are quick at 16 bits."""
    import transformers

    (kind,) = json.loads((folder / CONFIG).read_bytes())["architectures"]
    return getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32)


class _OneByOne(LongForm):
    """A program to which a clip is only a short recording."""

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        return (self.recording(read_example(example), example.language) for example in examples)


class FasterWhisper(_OneByOne):
    """With its own defaults (five beams, timestamps, previous text), but for ``options``."""

    def __init__(self, folder: Path, options: Mapping[str, Any], dtype: str, device: torch.device) -> None:
        from ctranslate2 import get_cuda_device_count
        from faster_whisper import WhisperModel

        self._options = options
        settings = {"compute_type": "int8" if dtype == "int8" else "float32", "cpu_threads": torch.get_num_threads()}
        if device.type == "cuda" and get_cuda_device_count():
            try:
                self._model = WhisperModel(str(folder), device="cuda", **settings)
                self.recording(np.zeros(RATE, np.float32), "")
            except (RuntimeError, ValueError):  # it may be built for other CUDA libraries than torch has brought
                pass
            else:
                return
        self._model = WhisperModel(str(folder), device="cpu", **settings)

    def recording(self, samples: Samples, language: str) -> str:
        options = deepcopy(dict(self._options)) | ({"language": language} if language else {})
        segments, _ = self._model.transcribe(samples, **options)
        return "".join(segment.text for segment in segments).strip()


class WhisperCpp(_OneByOne):
    """With the defaults of its binding (greedy, timestamps, previous text, a GPU if it is built for one)."""

    def __init__(self, folder: Path, options: Mapping[str, Any]) -> None:
        from pywhispercpp.model import Model

        self._language = options["language"]
        settings = {**options, "n_threads": torch.get_num_threads(), "print_progress": False}
        with _whisper_cpp_errors():
            self._model = Model(str(folder / WEIGHTS["ggml"]), **settings)

    def recording(self, samples: Samples, language: str) -> str:
        with _whisper_cpp_errors():
            segments = self._model.transcribe(samples, language=language or self._language)
        return " ".join(segment.text for segment in segments)


@contextmanager
def _whisper_cpp_errors() -> Iterator[None]:
    """Raises what whisper.cpp only logs. Its binding would go on without a model, and crash."""
    from _pywhispercpp import whisper_log_set

    errors = []

    def note(level: int, text: str) -> None:
        if level == _GGML_ERROR:
            errors.append(text.strip())

    whisper_log_set(note)
    try:
        yield
    finally:
        whisper_log_set(None)
    if errors:
        raise InputError(f"whisper.cpp cannot run the export, so nothing was written: {errors[0]}")
