"""The tokenizer of a pretrained text model, as transformers runs it."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ....core.errors import InputError
from ....core.storage.store import TOKENIZER
from ..text.vocabulary import Vocabulary
from .source import Source


def load_pretrained_tokenizer(source: Source, settings: Any, **options: Any) -> Any:
    """``settings`` is the model's config, and ``options`` go to the tokenizer."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    if source.read("tokenizer_config.json") is None and source.read(TOKENIZER) is not None:
        # The family's class would rebuild it with its own defaults. Only language tags need that class.
        with suppress(InputError):
            if hasattr(tokenizer := source.load(AutoTokenizer, **options), "src_lang"):
                return tokenizer
        tokenizer = source.load(PreTrainedTokenizerFast, model_input_names=["input_ids", "attention_mask"], **options)
        for name in ("pad", "eos"):
            number = getattr(settings, f"{name}_token_id", None)
            if isinstance(number, int) and 0 <= number < len(tokenizer):
                tokenizer.add_special_tokens({f"{name}_token": tokenizer.convert_ids_to_tokens(number)})
        return tokenizer
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")  # no encoding calls it
        tokenizer = source.load(AutoTokenizer, **options)
    # Without its files, transformers makes a tokenizer that knows nothing but its special tokens.
    files = [TOKENIZER, *tokenizer.vocab_files_names.values()]
    if files[1:] and not any(source.read(file) for file in files if file != "tokenizer_config.json"):
        raise InputError(
            f"model.name: {source.name} has no {TOKENIZER}. Save its tokenizer there with save_pretrained."
        )
    return tokenizer


class PretrainedVocabulary(Vocabulary):
    """Text <-> ids, with the special tokens that the tokenizer adds to a source or to a target."""

    def __init__(self, tokenizer: Any, is_target: bool = False) -> None:
        self._tokenizer = tokenizer
        self._argument = "text_target" if is_target else "text"
        self.dropout = None
        self._unknown = tokenizer.unk_token_id
        self._is_of_words = False
        if tokenizer.is_fast:
            backend = Vocabulary(tokenizer.backend_tokenizer)
            self._unknown, self._is_of_words = backend._unknown, backend._is_of_words

    def encode(self, text: str, noisy: bool = False) -> list[int]:
        try:
            return list(self._tokenizer(**{self._argument: text}, verbose=False)["input_ids"])
        except Exception as error:  # tokenizers raises nothing more specific
            raise InputError(f"The tokenizer cannot encode {text!r:.200}: {error}. Give it an unk_token.") from None

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._tokenizer.decode(tokens, skip_special_tokens=True).split())
