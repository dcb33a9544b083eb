"""Whisper in the layout of transformers."""

from ...common.models.base import Published
from ..audio import RATE
from ..publishing import CARD, PREPROCESSOR, USAGE, dumped
from .exported import TransformersWhisper
from .files import CONFIG, GENERATION, TOKENIZER, WhisperFiles


def whisper(text: WhisperFiles, language: str, mels: int, beams: int = 1) -> Published:
    generation = text.generation_settings(language) | {
        "num_beams": beams,
        "do_sample": False,
        "return_timestamps": False,
    }
    generation = {key: value for key, value in generation.items() if key not in ("max_length", "max_new_tokens")}
    limit = new_token_limit(text)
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
    return Published(files, card, USAGE, TransformersWhisper)


def new_token_limit(text: WhisperFiles) -> int | None:
    """The most tokens after the prompt. None where so many would leave no room for previous text, which takes half."""
    prompt = 4 if text.multilingual else 2
    return text.max_length - prompt if text.max_length < text.positions // 2 else None
