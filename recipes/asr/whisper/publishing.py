"""Whisper in the layout of transformers, and its further formats."""

from functools import partial
from typing import Any

from ...common.models.base import Published
from ...common.models.exports import Format
from ..audio import RATE
from ..publishing import CARD, PREPROCESSOR, USAGE, dumped
from . import ctranslate, ggml
from .exported import TransformersWhisper, compare_joined
from .files import CONFIG, GENERATION, TOKENIZER, WhisperFiles
from .timestamps import PIECE

_NO_TIMESTAMPS = "Its timestamps do not work, so cut a long recording into short clips first."


def whisper(text: WhisperFiles, language: str, mels: int, beams: int = 1) -> Published:
    generation = text.generation_settings(language) | {
        "num_beams": beams,
        "do_sample": False,
        "return_timestamps": False,
    }
    generation = {key: value for key, value in generation.items() if key not in ("max_length", "max_new_tokens")}
    limit = _new_token_limit(text)
    generation |= {"max_new_tokens": limit} if limit else {"max_length": text.max_length}
    config = {key: value for key, value in text.config.items() if key not in ("forced_decoder_ids", "max_length")}
    prompt = {"language": language, "task": "transcribe"} if language and text.multilingual else {}
    records = {
        CONFIG: config | {"architectures": ["WhisperForConditionalGeneration"]},
        GENERATION: generation,
        PREPROCESSOR: {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "processor_class": "WhisperProcessor",
            "feature_size": mels,
            "chunk_length": round(text.max_seconds),
            "sampling_rate": RATE,
        },
        "tokenizer_config.json": {
            "tokenizer_class": "WhisperTokenizer",
            "clean_up_tokenization_spaces": False,
            **prompt,
        },
    }
    records |= text.vocabulary_files()
    card = CARD | ({"language": [language]} if language else {})
    files = dumped(records) | {TOKENIZER: text.to_files(language)[TOKENIZER]}
    has_timestamps = text.first_timestamp is not None and PIECE not in text.generation
    formats = _formats(text, language, has_timestamps)
    if has_timestamps:
        return Published(files, card, USAGE, TransformersWhisper, formats, compare_joined)
    return Published(files, card, USAGE, TransformersWhisper, formats, caveat=_NO_TIMESTAMPS)


def _formats(text: WhisperFiles, language: str, has_timestamps: bool) -> dict[str, Format]:
    """Each with the settings of decoding that its program must be told."""
    if text.added_words:  # both programs would take those for timestamps
        return {}
    faster: dict[str, Any] = {"language": language or None, "temperature": 0}
    cpp: dict[str, Any] = {"language": language or "auto", "temperature_inc": 0}
    if not has_timestamps:
        faster["without_timestamps"] = cpp["no_timestamps"] = True
    if text.end not in text.suppressed_first:
        faster["suppress_blank"] = cpp["suppress_blank"] = False
    if limit := _new_token_limit(text):
        faster["max_new_tokens"] = limit
    faster["suppress_tokens"] = text.suppressed
    return {
        "ctranslate2": Format(ctranslate.WEIGHTS, partial(ctranslate.write, faster)),
        "ggml": Format(ggml.WEIGHTS, partial(ggml.write, cpp), "float16"),
    }


def _new_token_limit(text: WhisperFiles) -> int | None:
    """The most tokens after the prompt. None where so many would leave no room for previous text, which takes half."""
    prompt = 4 if text.multilingual else 2
    return text.max_length - prompt if text.max_length < text.positions // 2 else None
