"""A BERT-like encoder with a head for the labels."""

import json
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import InputError, did_you_mean
from ..common.data.corpus import Corpus, listing
from ..common.models import hub
from ..common.models.base import Batch, Model, Published
from ..common.models.prefix import Inputs
from ..common.models.source import Source
from ..common.models.text_encoder import CONFIG, TextEncoder, find_files
from ..common.schema import Config
from .data import Example
from .exported import TransformersClassifier
from .labels import label_key

_USAGE = 'from transformers import pipeline\n\nprint(pipeline("text-classification", FOLDER)("A sentence."))'


def known_labels(source: Source, splits: Collection[str]) -> list[str]:
    """Those of the starting model's head, if it has one that can be kept."""
    stored = json.loads(find_files(source.name, source.run)[CONFIG])
    has_head = "ForSequenceClassification" in str(stored.get("architectures"))
    known = [stored["id2label"][key] for key in sorted(stored.get("id2label", ()), key=int)] if has_head else []
    starts_anew = "train" in splits and not (source.run and source.run.continued)
    splits_a_class = len(set(map(label_key, known))) < len(known)
    return [] if starts_anew and splits_a_class else known


class Classifier(Model[Example]):
    def __init__(self, config: Config, source: Source, corpus: Corpus[Example]) -> None:
        inherited = source.run
        self.config = config
        self.corpus = corpus
        files = find_files(source.name, inherited)
        known = known_labels(source, corpus.splits)
        is_continued = bool(inherited and inherited.continued)
        taught = sorted({example.target for example in self.corpus.splits.get("train", ())})
        keeps_head = bool(known) and (set(taught) <= set(known) or is_continued)
        self.labels: list[str] = known if keeps_head else taught
        self._numbers = {label: number for number, label in enumerate(self.labels)}
        self._check_labels()
        head = {
            "id2label": dict(enumerate(self.labels)),
            "label2id": self._numbers,
            "problem_type": "single_label_classification",
        }
        self.encoder = encoder = TextEncoder(config, files, "AutoModelForSequenceClassification", head)
        self.module = encoder.model
        self.layers = encoder.layers
        self.prefix = encoder.prefix
        self.unused_tensors = encoder.optional
        encoder.warn_of_unread((example.id, example.text) for split in corpus.splits.values() for example in split)
        self._count_tokens = cache(encoder.count_tokens)
        if not (inherited and is_continued and inherited.config["data"]["train"] == config.data.train):
            texts = [example.text for example in self.corpus.splits.get("train", ())]
            self.encoder.vocabulary.check_alphabet(texts, "Set model.name to a model for this language.")
        self.new_layers = [] if keeps_head else self.encoder.heads

    def length(self, example: Example) -> int:
        """Sorting by characters would leave far more padding."""
        return self._count_tokens(example.text)

    def collate(self, examples: Sequence[Example], seed: str | None) -> Inputs:
        return self.encoder.inputs([example.text for example in examples], self.encoder.prefix.latest)

    def describe(self) -> list[str]:
        return [f"Model: {self.config.model.name}"]

    def pretrained_weights(self) -> Path | None:
        return hub.fetch_weights(self.config.model.name) if self.config.model.pretrained else None

    def files(self) -> dict[str, bytes]:
        return self.encoder.files()

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        wanted = torch.tensor([self._numbers[example.target] for example in batch.examples], device=self.device)
        return functional.cross_entropy(self.encoder.logits(batch.inputs), wanted, reduction="sum"), len(wanted)

    def predict(self, batch: Batch[Example]) -> list[str]:
        return [self.labels[number] for number in self.encoder.logits(batch.inputs).argmax(-1).tolist()]

    def classify(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        chances, numbers = self.encoder.logits(self.encoder.inputs(texts, None)).softmax(-1).max(-1)
        return [(self.labels[n], chance) for n, chance in zip(numbers.tolist(), chances.tolist(), strict=True)]

    def publish(self) -> Published:
        return Published(
            self.encoder.published_files(), {"pipeline_tag": "text-classification"}, _USAGE, TransformersClassifier
        )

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
