"""The tokenizer of a model that we train: the one that its weights know, a given file, or a new one."""

import copy
import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from tokenizers import Tokenizer

from ....core.errors import InputError, located, some
from ....core.storage import store
from ....core.training.ranks import on_rank_zero
from ..config.saved import SourceRun
from ..config.values import plain
from ..schema import Config, TokenizerConfig
from .tokenizer import Defaults, load_tokenizer, train_tokenizer, with_dropout, without_dropout

log = logging.getLogger(__name__)

#: A tokenizer fits a language unless it misspells over both these shares. So foreign names and rare letters pass.
_MOST_TEXTS_MISSPELT = 0.1
_MOST_CHARACTERS_LACKING = 0.003


def earlier_tokenizer(config: Config, inherited: SourceRun | None, layers: str | None) -> Tokenizer | None:
    """The one that the starting weights were trained with. ``layers`` selects those that would fit no other."""
    if inherited is not None:
        return load_tokenizer(inherited.checkpoint.file(store.TOKENIZER))
    if config.init is None:
        return None
    for folder in (Path(config.init), Path(config.init).parent):
        if store.is_checkpoint(folder) and (folder / store.TOKENIZER).is_file():
            return load_tokenizer(folder / store.TOKENIZER)
    if layers and config.tokenizer.path is None and layers not in str(config.keymap.skip):
        raise InputError(
            f"init: {config.init} comes without its tokenizer, and its {layers} would fit no other. "
            f"Give tokenizer.path=FILE, or start the {layers} afresh with 'keymap.skip=[{layers}]'."
        )
    return None


def choose_tokenizer(
    wanted: TokenizerConfig,
    old: Tokenizer | None,
    inherited: SourceRun | None,
    texts: Callable[[], Sequence[str]],
    defaults: Defaults,
) -> Tokenizer:
    unchanged = inherited is not None and inherited.continued and inherited.config["tokenizer"] == plain(wanted)
    if old is not None and (unchanged or wanted == TokenizerConfig()):
        return old
    with located("tokenizer"):
        if old is not None and wanted == TokenizerConfig(options={"dropout": wanted.options.get("dropout")}):
            return with_dropout(old, wanted.options["dropout"])
        base = None if wanted.path is None else load_tokenizer(Path(wanted.path))
        if base is not None and wanted == TokenizerConfig(path=wanted.path):
            base.add_special_tokens([token for token in defaults.special_tokens if base.token_to_id(token) is None])
            return base
        options = (wanted.model, wanted.vocab_size, wanted.special_tokens, wanted.options, base, defaults)
        # Training is not repeatable, so one rank does it for all.
        return Tokenizer.from_str(on_rank_zero(lambda: train_tokenizer(texts(), *options).to_str()))


class Vocabulary:
    """Text <-> ids. Text that spells out a special token is still only text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.saved = tokenizer
        self.plain = without_dropout(tokenizer)
        self.plain.encode_special_tokens = True
        self._noisy = self.plain
        model = json.loads(tokenizer.to_str())["model"]
        self._unknown = model.get("unk_id", tokenizer.token_to_id(model.get("unk_token") or ""))
        self._is_of_words = model["type"] == "WordLevel"
        self.dropout: float | None = getattr(tokenizer.model, "dropout", None)
        if self.dropout:
            self._noisy = copy.deepcopy(self.plain)
            self._noisy.model.dropout = self.dropout
            self._noisy.encode_special_tokens = True

    def warn_of_dropout(self) -> None:
        if self.dropout:
            log.warning("BPE dropout cannot be seeded, so this run is not repeatable, and a resume not exact.")

    def encode(self, text: str, noisy: bool = False) -> list[int]:
        try:
            return list((self._noisy if noisy else self.plain).encode(text, add_special_tokens=False).ids)
        except Exception as error:  # tokenizers raises nothing more specific
            raise InputError(f"The tokenizer cannot encode {text!r:.200}: {error}. Give it an unk_token.") from None

    def has_unknown(self, tokens: Sequence[int]) -> bool:
        return self._unknown in tokens

    def check_alphabet(self, texts: Sequence[str], way_out: str) -> None:
        """Refuses training texts in a language that it cannot spell. A vocabulary of whole words spells nothing."""
        counts = Counter(() if self._is_of_words else chain.from_iterable(texts))
        lacking = {letter for letter in counts if letter.isalpha() and self.has_unknown(self.encode(letter))}
        if sum(counts[letter] for letter in lacking) <= _MOST_CHARACTERS_LACKING * counts.total():
            return
        misspelt = sum(not lacking.isdisjoint(text) for text in texts)
        if misspelt > _MOST_TEXTS_MISSPELT * len(texts):
            raise InputError(
                f"{misspelt} of the {len(texts)} training examples hold letters that the tokenizer lacks, "
                f"and that the model can therefore never learn: {some(sorted(lacking), 10)}.\n{way_out}"
            )

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self.plain.decode(tokens).split())
