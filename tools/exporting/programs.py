"""A Whisper folder as other programs run it. None of our model code takes part."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from ...recipes.asr.audio import RATE, Samples

_BATCH = 8


class Program(Protocol):
    def clips(self, clips: Sequence[Samples]) -> list[str]: ...

    def recording(self, samples: Samples) -> str:
        """Of any length, by the model's timestamps."""


class Transformers:
    def __init__(self, folder: Path, device: str = "cpu") -> None:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        self._processor: Any = WhisperProcessor.from_pretrained(folder)
        self._model: Any = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32).to(device)

    def clips(self, clips: Sequence[Samples]) -> list[str]:
        texts = []
        for start in range(0, len(clips), _BATCH):
            inputs = self._processor(list(clips[start : start + _BATCH]), sampling_rate=RATE, return_tensors="pt")
            texts += self._generate(inputs)
        return texts

    def recording(self, samples: Samples) -> str:
        window = self._processor.feature_extractor.n_samples
        whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
        padded = np.pad(samples, (0, max(window - len(samples), 0)))
        inputs = self._processor(padded, sampling_rate=RATE, return_tensors="pt", **whole)
        return self._generate(inputs, return_timestamps=True)[0]

    @torch.no_grad()
    def _generate(self, inputs: Any, **options: Any) -> list[str]:
        tokens = self._model.generate(**inputs.to(self._model.device), **options)
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]


class FasterWhisper:
    """With its own defaults (five beams, timestamps, previous text), but for ``options``."""

    def __init__(self, folder: Path, options: dict[str, Any]) -> None:
        from faster_whisper import WhisperModel

        logging.getLogger("faster_whisper").setLevel(logging.ERROR)
        self._model = WhisperModel(str(folder), device="cpu", cpu_threads=torch.get_num_threads())
        self._options = options

    def clips(self, clips: Sequence[Samples]) -> list[str]:
        return [self.recording(samples) for samples in clips]

    def recording(self, samples: Samples) -> str:
        segments, _ = self._model.transcribe(samples, **deepcopy(self._options))
        return " ".join(segment.text.strip() for segment in segments)
