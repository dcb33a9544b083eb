"""Whisper in the layout of transformers."""

from ...common.recipe import Published
from ..audio import RATE
from ..publishing import CARD, PREPROCESSOR, USAGE, dumped
from .files import CONFIG, GENERATION, TOKENIZER, WhisperFiles


def whisper(text: WhisperFiles, language: str, mels: int) -> Published:
    generation = text.generation_settings(language) | {"num_beams": 1, "do_sample": False, "return_timestamps": False}
    # The pipeline's own limit of 256 new tokens gives way only to this key.
    generation["max_new_tokens"] = text.max_length - len(text.prompt(language or "en"))
    generation.pop("max_length", None)
    config = {key: value for key, value in text.config.items() if key not in ("forced_decoder_ids", "max_length")}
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
        "tokenizer_config.json": {"tokenizer_class": "WhisperTokenizer", "clean_up_tokenization_spaces": False},
    }
    card = CARD | ({"language": [language]} if language else {})
    manner = f"at the {text.max_seconds:g} s window, which other programs use"
    return Published(dumped(records) | {TOKENIZER: text.to_files(language)[TOKENIZER]}, card, USAGE, manner)
