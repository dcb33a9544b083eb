"""A CTC model in the layout of transformers, and how transformers runs it."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ....core.errors import InputError
from ....core.storage import store
from ...common.models.base import Published
from ...common.models.source import CONFIG
from ...common.text.tokenizer import extended
from ..audio import RATE
from ..batches import read_example
from ..publishing import CARD, PREPROCESSOR, USAGE, dumped
from .labels import Labels

#: A shorter clip is padded, since these models' masking and convolutions would refuse it.
MIN_SAMPLES = RATE // 4
_TOKENIZER_CONFIG = "tokenizer_config.json"


def publish(settings: Any, extractor: Any, labels: Labels) -> Published:
    """With the processor and the tokenizer of the model's family, or else transformers' general ones for CTC."""
    from transformers import PROCESSOR_MAPPING, TOKENIZER_MAPPING, TokenizersBackend, Wav2Vec2Processor

    processor = PROCESSOR_MAPPING.get(type(settings), Wav2Vec2Processor)
    tokenizer = TOKENIZER_MAPPING.get(type(settings), object)
    records = subword_files(labels, tokenizer) if issubclass(tokenizer, TokenizersBackend) else letter_files(labels)
    records[_TOKENIZER_CONFIG] |= {"clean_up_tokenization_spaces": False}
    records[CONFIG] = json.loads(settings.to_json_string())
    records[PREPROCESSOR] = json.loads(extractor.to_json_string()) | {"processor_class": processor.__name__}
    return Published(dumped(records), CARD, USAGE, TransformersCtc)


def subword_files(labels: Labels, tokenizer_class: type) -> dict[str, Any]:
    """For a tokenizer class that reads tokenizer.json, and takes its padding token for the blank."""
    tokenizer = extended(labels.vocabulary.plain, labels.fillers(), [])
    settings = {"tokenizer_class": tokenizer_class.__name__, "pad_token": tokenizer.id_to_token(labels.blank)}
    return {store.TOKENIZER: json.loads(tokenizer.to_str()), _TOKENIZER_CONFIG: settings}


def letter_files(labels: Labels) -> dict[str, Any]:
    """For Wav2Vec2CTCTokenizer."""
    spellings = _spellings(labels)
    blank = spellings[labels.blank]
    delimiter = "|" if " " in spellings and "|" not in spellings else " "
    unknown = next((token for token in spellings if "unk" in token.lower() and token[0] in "<["), blank)
    special = {"pad_token": blank, "unk_token": unknown, "bos_token": None, "eos_token": None}
    return {
        "vocab.json": {delimiter if token == " " else token: number for number, token in enumerate(spellings)},
        _TOKENIZER_CONFIG: {"tokenizer_class": "Wav2Vec2CTCTokenizer", "word_delimiter_token": delimiter, **special},
    }


class TransformersCtc:
    """An export as transformers runs it, for its check. None of our model code takes part."""

    def __init__(self, folder: Path, model: Any) -> None:
        from transformers import AutoProcessor

        self._processor: Any = AutoProcessor.from_pretrained(folder)
        self._model = model

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        for example in examples:  # one by one, since some of these models hear padding
            samples = read_example(example)
            samples = np.pad(samples, (0, max(MIN_SAMPLES - len(samples), 0)))
            inputs = self._processor(audio=samples, sampling_rate=RATE, return_tensors="pt").to(self._model.device)
            model = self._model
            path = model.generate(**inputs) if model.can_generate() else model(**inputs).logits.argmax(-1)
            (text,) = self._processor.batch_decode(path)
            # skip_special_tokens would drop the blank too early, and so join double letters.
            yield re.sub(r"<[^<> ]+>|\[[^][ ]+\]", "", text)


def _spellings(labels: Labels) -> list[str]:
    """What each label adds to a text, spaces included: transformers joins them with nothing between."""
    tokenizer = labels.vocabulary.plain
    special = labels.fillers() | {n: token.content for n, token in tokenizer.get_added_tokens_decoder().items()}
    anchor = next(n for n in range(labels.size) if n not in special and tokenizer.decode([n]).isalnum())
    ends_words = bool(getattr(tokenizer.model, "end_of_word_suffix", None))
    spellings = []
    for number in range(labels.size):
        if number in special:
            spellings.append(special[number])
        elif ends_words:
            spellings.append(tokenizer.decode([number, anchor]).removesuffix(tokenizer.decode([anchor])))
        else:
            spellings.append(tokenizer.decode([anchor, number]).removeprefix(tokenizer.decode([anchor])))
    if len(set(spellings)) < labels.size:
        raise InputError(
            "transformers' CTC tokenizer cannot stand for this one, whose tokens are not all distinct pieces of text. "
            "Train with tokenizer.model=char, or export with --format frostline."
        )
    return spellings
