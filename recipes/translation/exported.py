"""An export as transformers runs it, for its check. None of our model code takes part."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_BATCH = 8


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
