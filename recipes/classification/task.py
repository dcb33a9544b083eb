"""A BERT-like encoder with a head for the labels."""

import json
from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import InputError, did_you_mean
from ..common.config.saved import Inherited
from ..common.data.corpus import listing
from ..common.models.text_encoder import CONFIG, TextEncoder, find_files
from ..common.parts import Batch
from ..common.recipe import Published
from ..common.schema import Config
from ..common.scoring import LabelScorer
from ..common.text_task import TextEncoderTask
from .corpus import load_texts
from .data import Example
from .labels import label_key

_USAGE = 'from transformers import pipeline\n\nprint(pipeline("text-classification", FOLDER)("A sentence."))'


class Classifier(TextEncoderTask[Example]):
    metric = "accuracy"
    higher_is_better = True
    scorer = LabelScorer()

    def __init__(self, config: Config, inherited: Inherited | None, splits: Collection[str]) -> None:
        self.config = config
        files = find_files(config.model.name, inherited)
        stored = json.loads(files[CONFIG])
        has_head = "ForSequenceClassification" in str(stored.get("architectures"))
        known = [stored["id2label"][key] for key in sorted(stored.get("id2label", ()), key=int)] if has_head else []
        is_continued = bool(inherited and inherited.continued)
        if "train" in splits and not is_continued and len(set(map(label_key, known))) < len(known):
            known = []  # that head would split one class in two
        self.corpus = load_texts(config.data, splits, known)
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
        self.use(TextEncoder(config, files, "AutoModelForSequenceClassification", head))
        if not (inherited and is_continued and inherited.config["data"]["train"] == config.data.train):
            texts = [example.text for example in self.corpus.splits.get("train", ())]
            self.encoder.vocabulary.check_alphabet(texts, "Set model.name to a model for this language.")
        self.new_layers = [] if keeps_head else self.encoder.heads

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        wanted = torch.tensor([self._numbers[example.target] for example in batch.examples], device=self.device)
        return functional.cross_entropy(self.encoder.logits(batch.inputs), wanted, reduction="sum"), len(wanted)

    def predict(self, batch: Batch[Example]) -> list[str]:
        return [self.labels[number] for number in self.encoder.logits(batch.inputs).argmax(-1).tolist()]

    def classify(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        chances, numbers = self.encoder.logits(self.encoder.inputs(texts, None)).softmax(-1).max(-1)
        return [(self.labels[n], chance) for n, chance in zip(numbers.tolist(), chances.tolist(), strict=True)]

    def publish(self) -> Published:
        return Published(self.encoder.published_files(), {"pipeline_tag": "text-classification"}, _USAGE)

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
