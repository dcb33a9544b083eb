"""Whisper and wav2vec2 in the layout of transformers."""

import json
from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

from ....core.errors import InputError
from ...common.recipe import Published
from ..audio import RATE
from ..ctc.wav2vec2 import CONFIG, PREPROCESSOR, VOCABULARY
from .files import GENERATION, TOKENIZER, WhisperFiles

_USAGE = """from transformers import pipeline

print(pipeline("automatic-speech-recognition", FOLDER)("clip.wav")["text"])"""
_CARD = {"pipeline_tag": "automatic-speech-recognition"}


def whisper(text: WhisperFiles, language: str, mels: int) -> Published:
    generation = text.generation_settings(language) | {"num_beams": 1, "do_sample": False, "return_timestamps": False}
    # The pipeline's own limit of 256 new tokens gives way only to this key.
    generation["max_new_tokens"] = text.max_length - len(text.prompt(language or "en"))
    generation.pop("max_length", None)
    records = {
        CONFIG: {key: value for key, value in text.config.items() if key not in ("forced_decoder_ids", "max_length")},
        GENERATION: generation,
        PREPROCESSOR: {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "processor_class": "WhisperProcessor",
            "feature_size": mels,
            "chunk_length": round(text.max_seconds),
            "sampling_rate": RATE,
        },
        "tokenizer_config.json": {"tokenizer_class": "WhisperTokenizer", "clean_up_tokenization_spaces": False},
    }
    card = _CARD | ({"language": [language]} if language else {})
    return Published(_dumped(records) | {TOKENIZER: text.to_files(language)[TOKENIZER]}, card, _USAGE)


def wav2vec2(files: Mapping[str, bytes], tokenizer: Tokenizer, blank: int) -> Published:
    config = json.loads(files[CONFIG])
    spellings = _spellings(tokenizer, config["vocab_size"], blank)
    delimiter = "|" if " " in spellings and "|" not in spellings else " "
    marks = {"pad_token": spellings[blank], "word_delimiter_token": delimiter, "bos_token": None, "eos_token": None}
    unknown = next((token for token in spellings if "unk" in token.lower() and token[0] in "<["), spellings[blank])
    records = {
        CONFIG: config,
        PREPROCESSOR: {"do_normalize": True, "feature_size": 1, "sampling_rate": RATE}
        | json.loads(files[PREPROCESSOR])
        | {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "processor_class": "Wav2Vec2Processor"},
        VOCABULARY: {delimiter if token == " " else token: number for number, token in enumerate(spellings)},
        "tokenizer_config.json": marks
        | {"tokenizer_class": "Wav2Vec2CTCTokenizer", "unk_token": unknown, "clean_up_tokenization_spaces": False},
    }
    return Published(_dumped(records), _CARD, _USAGE)


def _spellings(tokenizer: Tokenizer, classes: int, blank: int) -> list[str]:
    """What each class adds to a text, spaces included: transformers joins them with nothing between."""
    special = {number: token.content for number, token in tokenizer.get_added_tokens_decoder().items()}
    anchor = next(n for n in range(classes) if n not in special and tokenizer.decode([n]).isalnum())
    ends_words = bool(getattr(tokenizer.model, "end_of_word_suffix", None))
    spellings = []
    for number in range(classes):
        if number in special or tokenizer.id_to_token(number) is None:
            spellings.append(special.get(number, "<blank>" if number == blank else f"<unused{number}>"))
        elif ends_words:
            spellings.append(tokenizer.decode([number, anchor]).removesuffix(tokenizer.decode([anchor])))
        else:
            spellings.append(tokenizer.decode([anchor, number]).removeprefix(tokenizer.decode([anchor])))
    if len(set(spellings)) < classes:
        raise InputError(
            "transformers' CTC tokenizer cannot stand for this one, whose tokens are not all distinct pieces of text. "
            "Train with tokenizer.model=char, or export with --format frostline."
        )
    return spellings


def _dumped(records: Mapping[str, Any]) -> dict[str, bytes]:
    return {name: json.dumps(content, indent=2).encode() for name, content in records.items()}
