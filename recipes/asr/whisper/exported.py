"""An export as transformers runs it, for its check. None of our model code takes part."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ..audio import RATE, Samples
from ..batches import read_example

_BATCH = 8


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
