"""What our Whisper assumes of a model's folder. Where that does not hold, transformers would give another text."""

from collections.abc import Mapping
from typing import Any

from ....core.errors import InputError
from ..audio import RATE
from ..audio.features import FFT, HOP
from .files import CONFIG, GENERATION, TOKENIZER, UNSUPPORTED_DECODING, WhisperFiles

#: Our beam search has these, which are transformers' defaults.
_BEAM_SEARCH = {"length_penalty": 1, "early_stopping": False}
_FEATURES = {"sampling_rate": RATE, "hop_length": HOP, "n_fft": FFT, "padding_value": 0, "padding_side": "right"}
_FEATURES |= {"dither": 0, "do_normalize": False}


def check_folder(text: WhisperFiles, extractor: Mapping[str, Any], beams: int) -> None:
    """``extractor`` holds the settings of its feature extractor."""
    generation = text.generation
    _require(text, GENERATION, generation, UNSUPPORTED_DECODING | (_BEAM_SEARCH if beams > 1 else {}))
    _require(text, GENERATION, {"task": text.stored_prompt()[1]}, {"task": "transcribe"})
    ends = generation.get("eos_token_id")
    tokens = generation | {"eos_token_id": text.end if ends == [text.end] else ends}
    _require(text, GENERATION, tokens, {"decoder_start_token_id": text.start, "eos_token_id": text.end})
    window = {"chunk_length": text.max_seconds, "feature_size": text.mels}
    _require(text, "feature extractor", extractor, _FEATURES | window)
    if max(text.added_words, default=0) >= text.vocab_size:
        raise InputError(
            f"model.name: the {TOKENIZER} of {text.name} has words past the vocab_size in its {CONFIG}. "
            "Call the model's resize_token_embeddings, and save it again."
        )
    if text.first_timestamp not in (None, text.no_timestamps + 1):
        raise InputError(
            f"model.name: in the {TOKENIZER} of {text.name}, the timestamp tokens do not follow <|notimestamps|>. "
            "Add words to a tokenizer only after its timestamp tokens."
        )


def _require(text: WhisperFiles, file: str, settings: Mapping[str, Any], assumed: Mapping[str, Any]) -> None:
    for key, value in assumed.items():
        if settings.get(key) not in (None, [], value):
            raise InputError(
                f"model.name: the {file} of {text.name} sets {key} to {settings[key]!r:.40}, and Frostline's Whisper "
                f"runs only {'without it' if value is None else f'with {value!r}'}. Remove it, in a copy of the folder."
            )
