"""wav2vec2 in the layout of transformers."""

import json
from collections.abc import Mapping

from tokenizers import Tokenizer

from ....core.errors import InputError
from ...common.models.base import Published
from ..audio import RATE
from ..publishing import CARD, PREPROCESSOR, USAGE, dumped
from .exported import TransformersCtc
from .wav2vec2 import CONFIG, VOCABULARY


def wav2vec2(files: Mapping[str, bytes], tokenizer: Tokenizer, blank: int) -> Published:
    config = json.loads(files[CONFIG])
    spellings = _spellings(tokenizer, config["vocab_size"], blank)
    delimiter = "|" if " " in spellings and "|" not in spellings else " "
    marks = {"pad_token": spellings[blank], "word_delimiter_token": delimiter, "bos_token": None, "eos_token": None}
    unknown = next((token for token in spellings if "unk" in token.lower() and token[0] in "<["), spellings[blank])
    records = {
        CONFIG: config | {"architectures": ["Wav2Vec2ForCTC"]},
        PREPROCESSOR: {"do_normalize": True, "feature_size": 1, "sampling_rate": RATE}
        | json.loads(files[PREPROCESSOR])
        | {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "processor_class": "Wav2Vec2Processor"},
        VOCABULARY: {delimiter if token == " " else token: number for number, token in enumerate(spellings)},
        "tokenizer_config.json": marks
        | {"tokenizer_class": "Wav2Vec2CTCTokenizer", "unk_token": unknown, "clean_up_tokenization_spaces": False},
    }
    return Published(dumped(records), CARD, USAGE, TransformersCtc)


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
