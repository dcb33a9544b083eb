"""An export as transformers runs it, for its check. None of our model code takes part."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..audio import RATE
from ..batches import read_example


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
