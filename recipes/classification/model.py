"""Any AutoModelForSequenceClassification, with a head for the labels."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoConfig, AutoModelForSequenceClassification

from ...core.errors import InputError, did_you_mean, some
from ...core.loading.reader import open_weights
from ..common.data.corpus import Corpus, listing
from ..common.models.auto import AutoModel, with_module, with_output
from ..common.models.base import Batch, Published
from ..common.models.devices import real_places
from ..common.models.prefix import FrozenPrefix, Inputs, Stage, code_digest
from ..common.models.pretrained_tokenizer import PretrainedVocabulary, load_pretrained_tokenizer
from ..common.models.source import Source
from ..common.schema import Config
from .data import Example
from .exported import TransformersClassifier
from .head import MULTI_LABEL, choose_head

log = logging.getLogger(__name__)

_USAGE = 'from transformers import pipeline\n\nprint(pipeline("text-classification", FOLDER)("A sentence."))'
_TRIAL_TEXTS = ("a", "A longer text, to which the other one is padded.")


class Classifier(AutoModel[Example]):
    prefix: FrozenPrefix

    def __init__(self, config: Config, source: Source, corpus: Corpus[Example]) -> None:
        head = choose_head(config, source, corpus)
        self.labels = head.labels
        self._numbers = {label: number for number, label in enumerate(self.labels)}
        self._check_labels(corpus)
        settings = source.load(AutoConfig)
        self._tokenizer = load_pretrained_tokenizer(source, settings)
        _limit_length(self._tokenizer, settings)
        self._vocabulary = PretrainedVocabulary(self._tokenizer)
        self._padding = _choose_padding(self._tokenizer, settings)
        changes = {"id2label": dict(enumerate(self.labels)), "label2id": self._numbers}
        changes |= {"problem_type": head.problem_type, "pad_token_id": self._padding}
        super().__init__(AutoModelForSequenceClassification, config, source, changes)
        body = self.module.base_model_prefix
        if hasattr(self.encoder, "embeddings"):
            self.module.parts["embeddings"] = f"{self.module.parts['encoder']}.embeddings"
        unused = ["embeddings.position_ids", "pooler.dense.weight", "pooler.dense.bias"]
        self.unused_tensors = [f"{body}.{name}" for name in unused if name not in self.module.base_model.state_dict()]
        self.new_layers = self._find_new_layers(source) if head.is_new else []

        with self.trial("cannot classify a text"):
            self._is_padded = self._ignores_padding()
            stages = self._find_stages()
        if not self._is_padded:
            self.why_unshardable = "it reads each text alone"
        key = code_digest("classification"), self.shaping()
        self.prefix = FrozenPrefix(config.cache, self.encoder, stages, key, has_small_inputs=True)
        self.warn_of_unread((example.id, example.text) for split in corpus.splits.values() for example in split)
        self._length = cache(lambda text: len(self._encode(text)["input_ids"]))
        if not (source.run and source.run.continued and source.run.config["data"]["train"] == config.data.train):
            texts = [example.text for example in corpus.splits.get("train", ())]
            self._vocabulary.check_alphabet(texts, "Set model.name to a model for this language.")

    def length(self, example: Example) -> int:
        """In tokens. Sorting by characters would leave far more padding."""
        return self._length(example.text)

    def collate(self, examples: Sequence[Example], seed: str | None) -> Inputs | list[dict[str, Any]]:
        return self._inputs([example.text for example in examples], use_cache=True)

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        logits = self._logits(batch.inputs)
        wanted = torch.tensor([self._numbers[example.target] for example in batch.examples], device=self.device)
        if self.module.config.problem_type == MULTI_LABEL:
            flags = functional.one_hot(wanted, len(self.labels)).float()
            return functional.binary_cross_entropy_with_logits(logits, flags) * len(wanted), len(wanted)
        return functional.cross_entropy(logits, wanted, reduction="sum"), len(wanted)

    def predict(self, batch: Batch[Example]) -> list[str]:
        return [self.labels[number] for number in self._logits(batch.inputs).argmax(-1).tolist()]

    def classify(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        """Each text's likeliest label, and its probability."""
        logits = self._logits(self._inputs(texts)).detach()
        probs = logits.sigmoid() if self.module.config.problem_type == MULTI_LABEL else logits.softmax(-1)
        return [(self.labels[n], float(probs[row, n])) for row, n in enumerate(logits.argmax(-1).tolist())]

    def describe(self) -> list[str]:
        is_multi_label = self.module.config.problem_type == MULTI_LABEL
        return [f"Model: {self.config.model.name}{', with a sigmoid for each label' * is_multi_label}"]

    def files(self) -> dict[str, bytes]:
        self._vocabulary.encode("")  # or the truncation of the last call would be saved
        return self.saved_files(self._tokenizer)

    def publish(self) -> Published:
        return Published(self.files(), {"pipeline_tag": "text-classification"}, _USAGE, TransformersClassifier)

    def warn_of_unread(self, texts: Iterable[tuple[str, str]]) -> None:
        """Names each text that the model cannot take in whole. ``texts`` has where each stands, and the text."""
        most = self._tokenizer.model_max_length
        long = []
        misspelt = []
        for where, text in texts:
            ids = self._vocabulary.encode(text)
            if len(ids) > most:
                long.append(where)
            if self._vocabulary.has_unknown(ids[:most]):
                misspelt.append(where)
        if long:
            log.warning("%d texts are over %d tokens, and only their start is read: %s", len(long), most, some(long))
        if misspelt:
            log.warning("%d texts hold characters that the tokenizer lacks: %s", len(misspelt), some(misspelt))

    def _encode(self, text: str) -> dict[str, Any]:
        encoding = dict(self._tokenizer(text, truncation=True))
        return encoding if encoding["input_ids"] else {"input_ids": [self._padding or 0]}

    def _inputs(self, texts: Sequence[str], use_cache: bool = False) -> Inputs | list[dict[str, Any]]:
        encodings = [self._encode(text) for text in texts]
        if not self._is_padded:
            return encodings
        rows = [encoding["input_ids"] for encoding in encodings]
        return Inputs([partial(torch.tensor, ids) for ids in rows], rows, self.prefix.latest if use_cache else None)

    def _logits(self, inputs: Inputs | list[dict[str, Any]]) -> Tensor:
        if isinstance(inputs, list):
            rows = ({key: torch.tensor([ids], device=self.device) for key, ids in one.items()} for one in inputs)
            return torch.cat([self.module(**row).logits for row in rows]).float()
        front = self.prefix.front(inputs, self._run_to, self._padding)
        ids = inputs.padded(self.device, self._padding)[0] if front.cut else front.values
        return self._run_from(ids, front.lengths, front.cut, front.values).float()

    def _run_to(self, ids: Tensor, lengths: list[int], cut: int) -> tuple[Tensor, list[int]]:
        """The states after ``cut`` stages."""
        parts = self.module.parts
        model = self.module
        if self._is_cut_by_layer:
            model = with_module(model, parts["encoder.layers"], torch.nn.ModuleList(self.layers[:cut]))
        mask = real_places(lengths, ids.device).long()
        return model.get_submodule(parts["encoder"])(input_ids=ids, attention_mask=mask)[0], lengths

    def _run_from(self, ids: Tensor, lengths: list[int], cut: int, states: Tensor) -> Tensor:
        """The logits, from the states after ``cut`` stages."""
        parts = self.module.parts
        model = self.module
        if cut and self._is_cut_by_layer:
            for path in [parts["embeddings"], *(f"{parts['encoder.layers']}.{number}" for number in range(cut))]:
                model = with_output(model, path, states)
        elif cut:
            model = with_output(model, parts["encoder"], self._encoder_output(last_hidden_state=states))
        logits: Tensor = model(input_ids=ids, attention_mask=real_places(lengths, ids.device).long()).logits
        return logits

    def _trial_batch(self) -> tuple[Tensor, list[int]]:
        rows = [partial(torch.tensor, self._encode(text)["input_ids"]) for text in _TRIAL_TEXTS]
        return Inputs(rows, None, None).padded(self.device, self._padding)

    def _ignores_padding(self) -> bool:
        """Whether a padded batch gives what each text gives alone."""
        alone = self._logits([self._encode(text) for text in _TRIAL_TEXTS])
        if self._padding is None:
            return False
        ids, lengths = self._trial_batch()
        return bool((self._run_from(ids, lengths, 0, ids) - alone).abs().max() <= 1e-4 * alone.abs().max())

    def _find_stages(self) -> list[Stage]:
        """Each layer if the encoder is its embeddings and layers alone, else the whole encoder, if that is exact."""
        with suppress(Exception):  # any failure means that the model is not built so
            embeddings = self.encoder.embeddings
            front = {*embeddings.parameters(), *(tensor for layer in self.layers for tensor in layer.parameters())}
            rest = [name for name, tensor in self.encoder.named_parameters() if tensor not in front]
            if all(name.startswith("pooler.") for name in rest) and self._is_exact_at_a_cut(by_layer=True):
                modules = [[embeddings, self.layers[0]], *([layer] for layer in self.layers[1:])]
                return [Stage(f"encoder.layers.{number}", own) for number, own in enumerate(modules)]
        with suppress(Exception):
            if self._is_exact_at_a_cut(by_layer=False):
                return [Stage("the encoder", [self.encoder])]
        return [Stage("the encoder", [], lambda: "its stored output would not give this model's logits")]

    def _is_exact_at_a_cut(self, by_layer: bool) -> bool:
        self._is_cut_by_layer = by_layer
        ids, lengths = self._trial_batch()
        self._encoder_output = type(self.encoder(input_ids=ids))
        cached = self._run_from(ids, lengths, 1, self._run_to(ids, lengths, 1)[0])
        return self._is_padded and torch.equal(cached, self._run_from(ids, lengths, 0, ids))

    def _find_new_layers(self, source: Source) -> list[str]:
        """The layers on top of the body, and a pooler that pretraining has left out."""
        body = self.module.base_model_prefix
        heads = [name for name, child in self.module.named_children() if name != body and [*child.parameters()]]
        pooler = getattr(self.module.base_model, "pooler", None)
        if pooler is None or not [*pooler.parameters()] or self.config.init or source.run:
            return heads
        has_pooler = not self.config.model.pretrained or any("pooler." in key for key in open_weights(source.weights()))
        return heads if has_pooler else [f"{body}.pooler", *heads]

    def _check_labels(self, corpus: Corpus[Example]) -> None:
        if len(self.labels) < 2:
            raise InputError(
                f"A classifier needs two labels or more, and has {self.labels}. Train it on some, in data.train."
            )
        examples = (example for split in corpus.splits.values() for example in split)
        if unseen := [example for example in examples if example.target not in self._numbers]:
            rows = listing((f"{e.id}: {e.target!r}.{did_you_mean(e.target, self.labels)}" for e in unseen[:20]), 20)
            raise InputError(
                f"Training never saw the labels of {len(unseen)} rows:\n{rows}\nMend them, or train anew on them."
            )


def _limit_length(tokenizer: Any, settings: Any) -> None:
    """A tokenizer that states no limit gets the model's, less the two positions that some models keep back."""
    if 2 < (positions := getattr(settings, "max_position_embeddings", None) or 0) < tokenizer.model_max_length:
        tokenizer.model_max_length = positions - 2


def _choose_padding(tokenizer: Any, settings: Any) -> Any:
    """The padding token's id, or None. A decoder reads the last token that is no padding, so no text may end in it."""
    if getattr(settings, "pad_token_id", None) is not None:
        return settings.pad_token_id
    last = tokenizer("a")["input_ids"][-1:]
    ids = (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.bos_token_id)
    padding = next((one for one in ids if one is not None and one < settings.vocab_size and [one] != last), None)
    if padding is not None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(padding)
    return padding
