"""What every translation model does: its batches, its loss and its search."""

import copy
import json
import logging
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessorList, MaxLengthCriteria, StoppingCriteriaList

from ...core.errors import InputError
from ...core.freezing.lora import weights_prepared
from ..common.data.corpus import Corpus
from ..common.data.text_files import one_line
from ..common.models.base import Batch, Loader, Model
from ..common.models.devices import real_places, send
from ..common.models.prefix import FrozenPrefix, Inputs
from ..common.models.source import Source
from ..common.text.vocabulary import Vocabulary
from .batches import PairBatcher
from .data.pairs import Languages, Pair
from .pair_record import LANGUAGES
from .schema import TranslationConfig

log = logging.getLogger(__name__)

_IGNORED = -100
#: Few translations have more tokens than twice their source's and so many.
_MARGIN = 20


class _Cut(MaxLengthCriteria):  # type: ignore[misc]
    """Stops a search beside its own max_length, at which some models force an end token."""


class Translator(Model[Pair]):
    """A subclass builds ``module``, one of transformers' encoder-decoders, and sets the attributes below."""

    config: TranslationConfig
    languages: Languages
    batcher: PairBatcher
    prefix: FrozenPrefix
    #: transformers' GenerationConfig, with the decode keys applied.
    generation: Any
    #: The class of the encoder's output.
    encoder_output: Any
    #: Text that goes before each source.
    prompt = ""
    source_vocabulary: Vocabulary
    target_vocabulary: Vocabulary

    def source_ids(self, text: str, noisy: bool = False) -> list[int]:
        return self.source_vocabulary.encode(self.prompt + one_line(text), noisy)

    def target_ids(self, text: str, noisy: bool = False) -> list[int]:
        return self.target_vocabulary.encode(one_line(text), noisy)

    def logits_processors(self, attention_mask: Tensor) -> list[Any]:
        """Those that the search applies besides the generation config's."""
        return []

    def loaders(self, corpus: Corpus[Pair], split: str, size: int, seed: str | None) -> list[Loader]:
        return self.batcher.plan(split, seed)

    def loss(self, batch: Batch[Pair]) -> tuple[Tensor, int]:
        targets = [torch.tensor(self.target_ids(pair.target, self.module.training)) for pair in batch.examples]
        count = sum(map(len, targets))
        labels = send(pad_sequence(targets, batch_first=True, padding_value=_IGNORED), self.device)
        output = self.module(**self._encoder_arguments(batch.inputs), labels=labels, use_cache=False)
        loss = output.loss.float() * count
        if smoothing := self.config.model.label_smoothing:
            # The cross-entropy against a uniform target exceeds the label's by this margin.
            logits = output.logits.float()
            margin = logits.gather(-1, labels.clamp(min=0)[..., None])[..., 0] - logits.mean(-1)
            loss = loss + smoothing * margin.masked_fill(labels == _IGNORED, 0).sum()
        return loss, count

    def predict(self, batch: Batch[Pair]) -> list[str]:
        """generate computes every row until the last has ended. So those that run on are cut, and then redone alone."""
        arguments = self._encoder_arguments(batch.inputs)
        size, width = arguments["attention_mask"].shape
        limit = 2 * width + _MARGIN
        # With "never", beams that have fallen behind at the limit could still win.
        is_worth_cutting = size > 1 and limit < self.generation.max_length and self.generation.early_stopping != "never"
        found, cut = self._search(arguments, list(range(size)), limit if is_worth_cutting else None)
        if cut:
            found |= self._search(arguments, cut, None)[0]
        texts = iter([self.target_vocabulary.decode(tokens) for tokens in found.values()])
        return [" ".join(next(texts) for _ in self.batcher.pieces(pair.source)).strip() for pair in batch.examples]

    def translate(self, lines: Sequence[str]) -> list[str]:
        """One translation for each line, and an empty one for a blank line."""
        pairs = [Pair(line, "", "", index) for index, line in enumerate(lines) if line.strip()]
        lengths = [len(self.source_ids(pair.source)) for pair in pairs]
        found: dict[int, str] = {}
        for load in self.batcher.loaders(pairs, lengths, None):
            batch = load(None)
            found |= zip((pair.line for pair in batch.examples), self.predict(batch), strict=True)
        return [found.get(index, "") for index in range(len(lines))]

    def describe(self) -> list[str]:
        beams = self.generation.num_beams
        prompt = f", prefix {self.prompt!r}" if self.prompt else ""
        return [
            f"Model: {self.config.model.name}, {_name_of(self.languages)}{prompt}, "
            f"{self.module.get_input_embeddings().num_embeddings} tokens, "
            + ("greedy search" if beams == 1 else f"{beams} beams")
        ]

    def hashed_settings(self, split: str) -> tuple[object, ...]:
        """A score depends on the search too, so another search makes earlier scores incomparable."""
        if split == "train":
            return self.config.data.batch_tokens, self.prompt
        decode = self.config.decode
        penalty = self.generation.length_penalty if decode.length_penalty is None else decode.length_penalty
        search = {"beams": self.generation.num_beams, "length_penalty": 1.0 if penalty is None else penalty}
        return search | ({"max_length": decode.max_length} if decode.max_length else {}), self.prompt

    def files(self) -> dict[str, bytes]:
        return {LANGUAGES: json.dumps(self.languages).encode()}

    def check_languages(self, known: Sequence[Languages], corpus: Corpus[Pair]) -> None:
        """Weights can learn any pair and be scored on any, but they translate only the ``known`` ones."""
        if not known or any(_agree(pair, self.languages) for pair in known):
            return
        names = ", ".join(dict.fromkeys(map(_name_of, known)))
        fault = f"These weights were trained on {names}, and this is {_name_of(self.languages)}."
        if not corpus.splits:
            raise InputError(f"{fault} Change data.source_language and data.target_language, or train on that pair.")
        log.info("%s", fault)

    def check_alphabet(self, source: Source, corpus: Corpus[Pair], way_out: str) -> None:
        if source.run and source.run.continued and source.run.config["data"]["train"] == self.config.data.train:
            return
        train = corpus.splits.get("train", [])
        self.source_vocabulary.check_alphabet([pair.source for pair in train], way_out)
        self.target_vocabulary.check_alphabet([pair.target for pair in train], way_out)

    def _search(
        self, arguments: dict[str, Any], rows: list[int], limit: int | None
    ) -> tuple[dict[int, list[int]], list[int]]:
        """The tokens for each of these rows of the batch, and the rows in which some beam has reached ``limit``."""
        own = {key: arguments[key][rows] for key in ("input_ids", "attention_mask")}
        if "encoder_outputs" in arguments:
            own["encoder_outputs"] = self.encoder_output(last_hidden_state=arguments["encoder_outputs"][0][rows])
        generation = copy.copy(self.generation)
        generation.num_return_sequences = generation.num_beams
        stopping = StoppingCriteriaList([_Cut(limit)] if limit else [])
        processors = LogitsProcessorList(self.logits_processors(own["attention_mask"]))
        with weights_prepared(self.module.get_decoder(), self.module.get_output_embeddings()):
            found = self.module.generate(
                **own, generation_config=generation, logits_processor=processors, stopping_criteria=stopping
            )
        beams = found[:, 1:].unflatten(0, (len(rows), -1)).cpu().numpy()
        cut = []
        if limit and found.shape[1] >= limit:
            has_ended = np.isin(beams[..., : limit - 2], generation.eos_token_id).any(-1)
            cut = list(compress(rows, np.ravel(~has_ended.all(-1))))
        return dict(zip(rows, beams[:, 0].tolist(), strict=True)), cut

    def _encoder_arguments(self, inputs: Inputs) -> dict[str, Any]:
        """Keywords for ``forward`` and ``generate``. They hold the encoder's output where the cache gives it."""

        def encode(ids: Tensor, lengths: list[int], cut: int) -> tuple[Tensor, list[int]]:
            mask = real_places(lengths, ids.device).long()
            return self.module.get_encoder()(input_ids=ids, attention_mask=mask)[0], lengths

        padding = self.module.config.pad_token_id
        front = self.prefix.front(inputs, encode, padding)
        arguments = {"input_ids": front.values, "attention_mask": real_places(front.lengths, self.device).long()}
        if front.cut:
            arguments["input_ids"] = inputs.padded(self.device, padding)[0]
            arguments["encoder_outputs"] = self.encoder_output(last_hidden_state=front.values)
        return arguments


def _agree(one: Languages, other: Languages) -> bool:
    return all(ours == theirs or None in (ours, theirs) for ours, theirs in zip(one, other, strict=True))


def _name_of(pair: Languages) -> str:
    return " to ".join(language or "unknown" for language in pair)
