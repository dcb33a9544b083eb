"""Whisper in the layout of transformers."""

from ...common.recipe import Published
from ..audio import RATE
from ..publishing import CARD, PREPROCESSOR, USAGE, dumped
from .files import CONFIG, GENERATION, TOKENIZER, WhisperFiles


def whisper(text: WhisperFiles, language: str, mels: int, beams: int = 1) -> Published:
    generation = text.generation_settings(language) | {
        "num_beams": beams,
        "do_sample": False,
        "return_timestamps": False,
    }
    # A limit on new tokens would leave no room for a prompt or for previous text.
    generation.pop("max_new_tokens", None)
    generation["max_length"] = text.max_length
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
    records |= text.vocabulary_files()
    card = CARD | ({"language": [language]} if language else {})
    manner = f"at the {text.max_seconds:g} s window, which other programs use"
    return Published(dumped(records) | {TOKENIZER: text.to_files(language)[TOKENIZER]}, card, USAGE, manner)
