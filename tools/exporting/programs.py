"""An export as other programs run it. None of our model code takes part."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from ...core.errors import InputError
from ...recipes.asr.audio import RATE, Samples
from ...recipes.asr.batches import read_example
from .published import CONFIG
from .target import WEIGHTS

_BATCH = 8
#: A level of ggml's log.
_GGML_ERROR = 4


class Program(Protocol):
    def predict(self, examples: Sequence[Any]) -> Iterator[Any]:
        """The hypothesis for each of a task's examples, as soon as it is known."""


@runtime_checkable
class LongForm(Protocol):
    def recording(self, samples: Samples, language: str) -> str:
        """The transcript of audio of any length, by the model's timestamps. No ``language`` means the export's own."""


def load_model(folder: Path) -> Any:
    """In float32, whatever the stored type: few CPUs are quick at 16 bits."""
    import transformers

    (kind,) = json.loads((folder / CONFIG).read_bytes())["architectures"]
    return getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32)


class TransformersWhisper:
    def __init__(self, folder: Path, model: Any) -> None:
        from transformers import WhisperProcessor

        self._processor: Any = WhisperProcessor.from_pretrained(folder)
        self._model = model

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        for language, alike in groupby(examples, lambda example: example.language):
            yield from self.clips([read_example(example) for example in alike], language)

    def clips(self, clips: Sequence[Samples], language: str = "") -> Iterator[str]:
        for start in range(0, len(clips), _BATCH):
            yield from self._generate(list(clips[start : start + _BATCH]), language, {})

    def recording(self, samples: Samples, language: str) -> str:
        padded = np.pad(samples, (0, max(self._processor.feature_extractor.n_samples - len(samples), 0)))
        whole = {"truncation": False, "padding": "longest"}
        return self._generate([padded], language, whole, return_timestamps=True)[0]

    def _generate(self, clips: list[Samples], language: str, padding: Mapping[str, Any], **options: Any) -> list[str]:
        inputs = self._processor(clips, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, **padding)
        stored = self._model.generation_config
        if language and stored.is_multilingual and language != getattr(stored, "language", None):
            options["language"] = language
        tokens = self._model.generate(**inputs.to(self._model.device), **options)
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]


class TransformersCtc:
    def __init__(self, folder: Path, model: Any) -> None:
        from transformers import Wav2Vec2Processor

        self._processor: Any = Wav2Vec2Processor.from_pretrained(folder)
        self._model = model

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        for example in examples:  # one by one, since some of these models hear padding
            samples = read_example(example)
            samples = np.pad(samples, (0, max(RATE // 4 - len(samples), 0)))  # its convolutions need some length
            inputs = self._processor(audio=samples, sampling_rate=RATE, return_tensors="pt")
            yield self._processor.decode(self._model(**inputs.to(self._model.device)).logits[0].argmax(-1))


class TransformersTranslator:
    def __init__(self, folder: Path, model: Any, prefix: str) -> None:
        from transformers import AutoTokenizer

        self._tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self._model = model
        self._prefix = prefix

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        for start in range(0, len(examples), _BATCH):
            sources = [self._prefix + " ".join(pair.source.split()) for pair in examples[start : start + _BATCH]]
            inputs = self._tokenizer(sources, padding=True, return_tensors="pt")
            tokens = self._model.generate(**inputs.to(self._model.device))
            yield from self._tokenizer.batch_decode(tokens, skip_special_tokens=True)


class TransformersClassifier:
    def __init__(self, folder: Path, model: Any) -> None:
        from transformers import AutoTokenizer

        self._tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self._model = model

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        for example in examples:
            inputs = self._tokenizer(example.text, truncation=True, return_tensors="pt")
            yield self._model.config.id2label[int(self._model(**inputs.to(self._model.device)).logits.argmax())]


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
