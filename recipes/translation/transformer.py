"""Our small transformer: pre-norm, with sinusoidal positions, and one embedding for source, target and output."""

import json
from typing import Any

import torch
from torch import Tensor
from transformers import M2M100Config, M2M100ForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from ...core.storage import store
from ..common.data.corpus import Corpus
from ..common.data.text_files import one_line
from ..common.models.prefix import FrozenPrefix, Stage, augmented_by, code_digest
from ..common.models.source import CONFIG, Source
from ..common.text.tokenizer import Defaults
from ..common.text.vocabulary import Vocabulary, choose_tokenizer, earlier_tokenizer
from .batches import PairBatcher
from .data.pairs import Pair
from .model import Translator
from .pair_record import job_languages, stored_languages
from .schema import TranslationConfig
from .search import with_decode_keys

_PAD = "<pad>"
_END = "</s>"
_NEW_TOKENIZER = "Train one that has them: pass tokenizer.model=bpe, and with init= also 'keymap.skip=[embeddings]'."


class SmallTransformer(Translator):
    encoder_output = BaseModelOutput

    def __init__(self, config: TranslationConfig, source: Source, corpus: Corpus[Pair]) -> None:
        self.config = config
        self.languages = job_languages(config, source, corpus)
        train = corpus.splits.get("train", [])
        old = earlier_tokenizer(config, source.run, "embeddings")
        # Rare pieces are never learned, so a small corpus gets a small vocabulary.
        defaults = Defaults("bpe", min(max(len(train) // 5, 1000), 32000), (_PAD, _END), split_punctuation=True)
        texts = lambda: [one_line(side) for pair in train for side in (pair.source, pair.target)]  # noqa: E731
        tokenizer = choose_tokenizer(config.tokenizer, old, source.run, texts, defaults)
        self.source_vocabulary = self.target_vocabulary = vocabulary = Vocabulary(tokenizer)
        self.mismatched_layers = ["embeddings"] if old and old.get_vocab() != tokenizer.get_vocab() else []
        self.check_languages([stored_languages(source.run)] if source.run else [], corpus)

        self._settings = settings = _settings(config, tokenizer.get_vocab())
        spread = settings["d_model"] ** -0.5 / 1.5
        self.module = M2M100ForConditionalGeneration(M2M100Config.from_dict(settings | {"init_std": spread}))
        self.module.parts = {"encoder": "model.encoder", "decoder": "model.decoder", "embeddings": "model.shared"}
        encoder = self.module.get_encoder()
        self.layers = [*encoder.layers, *self.module.get_decoder().layers]
        noisy = "tokenizer.options.dropout" if train and vocabulary.dropout else None
        stage = Stage("the encoder", [encoder], augmented_by(noisy))
        self.prefix = FrozenPrefix(
            config.cache, encoder, [stage], (code_digest("translation"), sorted(settings.items()))
        )
        self.generation = with_decode_keys(self.module.generation_config, config)
        self.check_alphabet(source, corpus, _NEW_TOKENIZER)
        self.batcher = PairBatcher(config, corpus, self, config.model.max_length)
        if train:
            vocabulary.warn_of_dropout()

    def source_ids(self, text: str, noisy: bool = False) -> list[int]:
        return [*super().source_ids(text, noisy), self._settings["eos_token_id"]]

    target_ids = source_ids

    def logits_processors(self, attention_mask: Tensor) -> list[Any]:
        """A translation ends at twice its source's length and 16, so that a loop costs little."""
        limits = (2 * attention_mask.sum(1) + 16).repeat_interleave(self.generation.num_beams)

        def stop_loops(written: Tensor, scores: Tensor) -> Tensor:
            is_other = torch.arange(scores.shape[1], device=scores.device) != self._settings["eos_token_id"]
            return scores.masked_fill((limits < written.shape[1])[:, None] & is_other, -torch.inf)

        return [stop_loops]

    def files(self) -> dict[str, bytes]:
        own = {CONFIG: json.dumps(self._settings), store.TOKENIZER: self.source_vocabulary.saved.to_str()}
        return super().files() | {name: text.encode() for name, text in own.items()}


def _settings(config: TranslationConfig, tokens: dict[str, int]) -> dict[str, Any]:
    """The content of config.json."""
    sizes = config.model
    settings: dict[str, Any] = {"model_type": "m2m_100", "vocab_size": max(tokens.values()) + 1, "d_model": sizes.dim}
    for side in ("encoder", "decoder"):
        own = {"layers": sizes.layers, "attention_heads": sizes.heads, "ffn_dim": sizes.ffn, "layerdrop": 0.0}
        settings |= {f"{side}_{name}": value for name, value in own.items()}
    settings |= {f"{name}_token_id": tokens[_END] for name in ("bos", "eos", "decoder_start")}
    return settings | {"pad_token_id": tokens[_PAD], "dropout": sizes.dropout or 0.0, "attention_dropout": 0.0}
