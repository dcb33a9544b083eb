"""What every task on a BERT-like encoder has in common. Its examples have a ``text``."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ...core.training.task import Prediction
from .data.corpus import ExampleT
from .models import hub
from .models.prefix import Inputs, Store
from .models.text_encoder import TextEncoder
from .parts import AssembledTask, LengthBatcher


class TextEncoderTask(AssembledTask[ExampleT]):
    def use(self, encoder: TextEncoder) -> None:
        """Sets the model and the batcher. It needs ``config`` and ``corpus``."""
        self.encoder = encoder
        self.model = encoder.model
        self.layers = encoder.layers
        self.prefix = encoder.prefix
        self.optional = encoder.optional
        encoder.warn_of_unread(
            (example.id, _text(example)) for split in self.corpus.splits.values() for example in split
        )
        # Sorting by characters would leave far more padding.
        tokens = cache(encoder.count_tokens)
        size = self.config.data.batch_size
        self.batcher = LengthBatcher(self.corpus, size, lambda example: tokens(_text(example)), self._inputs)

    def row(self, example: ExampleT, hypothesis: Any) -> Prediction:
        return {**super().row(example, hypothesis), "source": _text(example)}

    def pretrained_weights(self) -> Path | None:
        return hub.fetch_weights(self.config.model.name) if self.config.model.pretrained else None

    def files(self) -> dict[str, bytes]:
        return self.encoder.files()

    def _inputs(self, examples: Sequence[ExampleT], store: Store | None) -> Inputs:
        return self.encoder.inputs([_text(example) for example in examples], store)


def _text(example: Any) -> str:
    return str(example.text)
