"""An export as transformers runs it, for its check. None of our model code takes part."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any


class TransformersClassifier:
    def __init__(self, folder: Path, model: Any) -> None:
        from transformers import AutoTokenizer

        self._tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self._model = model

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        for example in examples:
            inputs = self._tokenizer(example.text, truncation=True, return_tensors="pt")
            yield self._model.config.id2label[int(self._model(**inputs.to(self._model.device)).logits.argmax())]
