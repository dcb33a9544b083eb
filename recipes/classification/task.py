"""A BERT-like encoder with a head for the labels."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import InputError, did_you_mean
from ...core.training.task import Prediction
from ..common.config.saved import Inherited
from ..common.data.corpus import listing
from ..common.models import hub
from ..common.models.prefix import Inputs, Store
from ..common.models.text_encoder import CONFIG, TextEncoder, find_files
from ..common.parts import AssembledTask, Batch, LengthBatcher
from ..common.recipe import Published
from ..common.schema import Config
from ..common.scoring import LabelScorer
from .data import Example, load_texts

_USAGE = 'from transformers import pipeline\n\nprint(pipeline("text-classification", FOLDER)("A sentence."))'


class Classifier(AssembledTask[Example]):
    metric = "accuracy"
    higher_is_better = True
    scorer = LabelScorer()

    def __init__(self, config: Config, inherited: Inherited | None, splits: Collection[str]) -> None:
        self.config = config
        self.corpus = load_texts(config.data, splits)
        files = find_files(config.model.name, inherited)
        stored = json.loads(files[CONFIG])
        has_head = "ForSequenceClassification" in str(stored.get("architectures"))
        known = [stored["id2label"][key] for key in sorted(stored.get("id2label", ()), key=int)] if has_head else []
        taught = sorted({example.target for example in self.corpus.splits.get("train", ())})
        keeps_head = bool(known) and (set(taught) <= set(known) or bool(inherited and inherited.continued))
        self.labels: list[str] = known if keeps_head else taught
        self._numbers = {label: number for number, label in enumerate(self.labels)}
        self._check_labels()
        head = {
            "id2label": dict(enumerate(self.labels)),
            "label2id": self._numbers,
            "problem_type": "single_label_classification",
        }
        self._encoder = encoder = TextEncoder(config, files, "AutoModelForSequenceClassification", head)
        encoder.warn_of_long({e.id: e.text for examples in self.corpus.splits.values() for e in examples})
        self.model, self.layers, self.prefix, self.optional = (
            encoder.model,
            encoder.layers,
            encoder.prefix,
            encoder.optional,
        )
        self.new_layers = [] if keeps_head else encoder.heads
        self.batcher = LengthBatcher(
            self.corpus, config.data.batch_size, lambda example: len(example.text), self._inputs
        )

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        wanted = torch.tensor([self._numbers[example.target] for example in batch.examples], device=self.device)
        return functional.cross_entropy(self._encoder.logits(batch.inputs), wanted, reduction="sum"), len(wanted)

    def predict(self, batch: Batch[Example]) -> list[str]:
        return [self.labels[number] for number in self._encoder.logits(batch.inputs).argmax(-1).tolist()]

    def row(self, example: Example, hypothesis: str) -> Prediction:
        return {**super().row(example, hypothesis), "source": example.text}

    def classify(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        chances, numbers = self._encoder.logits(self._encoder.inputs(texts, None)).softmax(-1).max(-1)
        return [(self.labels[n], chance) for n, chance in zip(numbers.tolist(), chances.tolist(), strict=True)]

    def pretrained_weights(self) -> Path | None:
        return hub.fetch_weights(self.config.model.name) if self.config.model.pretrained else None

    def files(self) -> dict[str, bytes]:
        return self._encoder.files()

    def publish(self) -> Published:
        return Published(self._encoder.published_files(), {"pipeline_tag": "text-classification"}, _USAGE)

    def _inputs(self, examples: Sequence[Example], store: Store | None) -> Inputs:
        return self._encoder.inputs([example.text for example in examples], store)

    def _check_labels(self) -> None:
        if len(self.labels) < 2:
            raise InputError(
                f"A classifier needs two labels or more, and has {self.labels}. Train it on some, in data.train."
            )
        examples = (example for split in self.corpus.splits.values() for example in split)
        if unseen := [example for example in examples if example.target not in self._numbers]:
            rows = listing((f"{e.id}: {e.target!r}.{did_you_mean(e.target, self.labels)}" for e in unseen[:20]), 20)
            raise InputError(
                f"Training never saw the labels of {len(unseen)} rows:\n{rows}\nMend them, or train anew on them."
            )
