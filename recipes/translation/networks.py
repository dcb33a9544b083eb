"""The two families of models, both on transformers' classes, each with its tokenizer."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tokenizers import Tokenizer

from ...core import read_weights
from ...core.errors import InputError
from ...core.storage import store
from ..common.config.saved import Inherited
from ..common.models import hub
from ..common.schema import TokenizerConfig
from ..common.text.tokenizer import Defaults, load_tokenizer
from ..common.text.vocabulary import Vocabulary, choose_tokenizer, earlier_tokenizer
from .data import languages
from .data.pairs import Languages
from .schema import TranslationConfig

CONFIG = "config.json"
_PAD = "<pad>"
_END = "</s>"


@dataclass(frozen=True)
class Network:
    #: Its submodules are reached by name, which no annotation describes.
    model: Any
    layers: Sequence[torch.nn.Module]
    vocabulary: Vocabulary
    #: The content of config.json.
    settings: dict[str, Any]
    #: What goes before each source.
    prefix: str
    #: Multiplies the decoder's output before the head.
    scale: float
    #: True where the starting weights belong to another tokenizer.
    is_outdated: bool


def transformer(
    config: TranslationConfig, inherited: Inherited | None, texts: Callable[[], Sequence[str]], pairs: int
) -> Network:
    """Pre-norm, with sinusoidal positions, and one embedding for source, target and output."""
    from transformers import M2M100Config, M2M100ForConditionalGeneration

    sizes = config.model
    old = earlier_tokenizer(config, inherited, "embeddings")
    assert sizes.dim
    # Rare pieces are never learned, so a small corpus gets a small vocabulary.
    defaults = Defaults("bpe", min(max(pairs // 5, 1000), 32000), (_PAD, _END), split_punctuation=True)
    tokenizer = choose_tokenizer(config.tokenizer, old, inherited, texts, defaults)
    tokens = tokenizer.get_vocab()
    settings: dict[str, Any] = {"model_type": "m2m_100", "vocab_size": max(tokens.values()) + 1, "d_model": sizes.dim}
    for side in ("encoder", "decoder"):
        own = {"layers": sizes.layers, "attention_heads": sizes.heads, "ffn_dim": sizes.ffn, "layerdrop": 0.0}
        settings |= {f"{side}_{name}": value for name, value in own.items()}
    settings |= {f"{name}_token_id": tokens[_END] for name in ("bos", "eos", "decoder_start")}
    settings |= {"pad_token_id": tokens[_PAD], "dropout": sizes.dropout or 0.0, "attention_dropout": 0.0}
    model: Any = M2M100ForConditionalGeneration(M2M100Config.from_dict(settings | {"init_std": sizes.dim**-0.5 / 1.5}))
    model.parts = {"encoder": "model.encoder", "decoder": "model.decoder", "embeddings": "model.shared"}
    layers = [*model.model.encoder.layers, *model.model.decoder.layers]
    return Network(model, layers, Vocabulary(tokenizer), settings, "", 1.0, _differ(old, tokenizer))


def t5(config: TranslationConfig, inherited: Inherited | None, pair: Languages) -> Network:
    from transformers import T5Config, T5ForConditionalGeneration

    if config.tokenizer != TokenizerConfig():
        raise InputError("T5 keeps its own tokenizer. The tokenizer keys are for model=transformer_small.")
    name = config.model.name
    old = None if inherited is None else load_tokenizer(inherited.checkpoint.file(store.TOKENIZER))
    if old and inherited and inherited.config["model"]["name"] == name:
        settings = json.loads(inherited.checkpoint.read(CONFIG))
        tokenizer = old
    else:
        settings = hub.read_settings(name, "t5", [])[CONFIG]
        tokenizer = load_tokenizer(hub.fetch_tokenizer(name))
        # transformers 5 writes that every T5 is tied. Only the weights tell whether an unscaled one is.
        if settings.get("scale_decoder_outputs") is False and _has_own_head(name):
            settings["tie_word_embeddings"] = False
    dropout = {} if config.model.dropout is None else {"dropout_rate": config.model.dropout}
    try:
        model: Any = T5ForConditionalGeneration(T5Config.from_dict({"decoder_start_token_id": 0} | settings | dropout))
    except Exception as error:  # transformers' checks of a config have no common base
        raise InputError(f"model.name: its config.json does not describe a T5: {error}") from None
    if settings.get("tie_word_embeddings") is False:  # the class always ties, and from_pretrained undoes it
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    model.parts = {"encoder": "encoder", "decoder": "decoder", "embeddings": "shared"}
    scale = model.model_dim**-0.5 if model.config.scale_decoder_outputs else 1.0
    layers = [*model.encoder.block, *model.decoder.block]
    prefix = _prefix(pair)
    return Network(model, layers, Vocabulary(tokenizer), settings, prefix, scale, _differ(old, tokenizer))


def _has_own_head(name: str) -> bool:
    weights = read_weights(hub.fetch_weights(name))
    return "lm_head.weight" in weights and not torch.equal(weights["lm_head.weight"], weights["shared.weight"])


def _prefix(pair: Languages) -> str:
    source, target = pair
    if not (source and target):
        raise InputError(
            "T5 must be told the languages, and no file or column name gives them. "
            "Pass data.source_language=en data.target_language=de, say."
        )
    return f"translate {languages.english_name(source)} to {languages.english_name(target)}: "


def _differ(old: Tokenizer | None, new: Tokenizer) -> bool:
    return old is not None and old.get_vocab() != new.get_vocab()
