"""What the rows of a CTC head stand for: a tokenizer's tokens, and the blank."""

import json
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, normalizers
from torch import Tensor

from ....core.errors import InputError, some
from ...common.config.saved import SourceRun
from ...common.models import hub
from ...common.models.source import CONFIG, Source
from ...common.schema import TokenizerConfig
from ...common.text.tokenizer import Defaults, atoms_of, extended
from ...common.text.vocabulary import Vocabulary, choose_tokenizer
from .. import scoring
from ..formats.manifest import Example
from ..schema import AsrConfig

log = logging.getLogger(__name__)

#: Holds the blank's place in a tokenizer that has no token for it.
BLANK = "<ctc_blank>"


def plain_text(text: str, language: str | None = None) -> str:
    """What a CTC model learns to write: the text as it is scored, with the apostrophes inside words."""
    # A modifier letter stands in for the apostrophe, since normalising keeps letters.
    return scoring.normalise(re.sub(r"(?<=\w)['’](?=\w)", "ʼ", text), language).replace("ʼ", "'")


class Labels:
    """``size`` is the head's number of rows. By default the blank's comes after those of the tokens."""

    def __init__(self, tokenizer: Tokenizer, blank: int | None = None, size: int | None = None) -> None:
        self.vocabulary = Vocabulary(tokenizer)
        self.tokens: dict[str, int] = tokenizer.get_vocab()
        end = max(self.tokens.values()) + 1
        self.blank = self.tokens.get(BLANK, end) if blank is None else blank
        self.size = size or max(end, self.blank + 1)
        letters = "".join(token for token in self.tokens if len(token) == 1)
        self._is_upper = letters == letters.upper() != letters.lower()

    def encode(self, text: str, noisy: bool = False) -> list[int]:
        return self.vocabulary.encode(self._cased(text), noisy)

    def decode(self, path: Iterable[int]) -> str:
        """From the best label of each frame."""
        return self.vocabulary.decode([label for label, _ in groupby(path) if label != self.blank])

    def spells(self, text: str) -> bool:
        tokens = self.encode(text)
        is_same = "".join(self.vocabulary.decode(tokens).split()) == "".join(self._cased(text).split())
        return is_same and not self.vocabulary.has_unknown(tokens)

    def grown(self, texts: Iterable[str]) -> "Labels":
        """With a further row for each letter that these texts need. Every other label keeps its row."""
        tokenizer = self.vocabulary.saved
        misspelt = [self._cased(text) for text in texts if not self.spells(text)]
        if not (new := sorted(atoms_of(tokenizer, misspelt) - self.tokens.keys())):
            return self
        log.info("The vocabulary grows by %d tokens: %s", len(new), some(new, 40))
        return Labels(extended(tokenizer, self.fillers(), new), self.blank)

    def fillers(self) -> dict[int, str]:
        """A special token for each row that has no token."""
        rows = set(range(self.size)).difference(self.tokens.values())
        return {row: BLANK if row == self.blank else f"<unused{row}>" for row in sorted(rows)}

    def with_new_rows(self, known: Tensor) -> Tensor:
        """A head's weight or bias from before the vocabulary grew, with a row for each new label.

        An accented letter starts as its plain one, and any other as the mean. Its bias is lower, so no text changes.
        """
        rows = []
        for label in range(len(known), self.size):
            plain = unicodedata.normalize("NFD", self.vocabulary.plain.id_to_token(label) or "")[:1]
            like = self.tokens.get(plain, label)
            rows.append(known[like].float() if like < len(known) else known.double().mean(0).float())
        return torch.cat([known.float(), torch.stack(rows) - (1 if known.ndim == 1 else 0)])

    def _cased(self, text: str) -> str:
        return text.upper() if self._is_upper else text


def choose_labels(
    config: AsrConfig, old: Labels | None, inherited: SourceRun | None, train: Sequence[Example]
) -> tuple[Labels, Labels]:
    """The labels that the config asks for, and those grown to fit the training text. ``old`` are the weights'."""
    if old is None and not train:
        raise InputError(f"{config.model.name} has no vocabulary, and so cannot write yet. Train it first.")

    def texts() -> list[str]:
        return [plain_text(example.text, config.data.language) for example in train]

    earlier = old.vocabulary.saved if old else None
    tokenizer = choose_tokenizer(config.tokenizer, earlier, inherited, texts, Defaults())
    chosen = Labels(tokenizer)
    is_given = config.tokenizer.path is not None and config.tokenizer == TokenizerConfig(path=config.tokenizer.path)
    if old and old.tokens == chosen.tokens:
        chosen = Labels(tokenizer, old.blank, old.size)
    elif not is_given:  # trained on this text, with whatever limits the user set
        return chosen, chosen
    return chosen, chosen if inherited and inherited.continued else chosen.grown(texts())


def published_labels(source: Source) -> Labels | None:
    """Those of a folder in the layout of transformers, if it has a tokenizer of text."""
    from transformers import AutoTokenizer, Wav2Vec2CTCTokenizer

    file = hub.fetch(source.name, "tokenizer.json", "vocab.json")
    if file is None or b"PhonemeCTCTokenizer" in (source.read("tokenizer_config.json") or b""):
        return None
    is_fast = file.name == "tokenizer.json"
    if not is_fast and re.match(rb'\s*{\s*"[^"]*"\s*:\s*{', file.read_bytes()):
        raise InputError(
            f"model.name: {source.name} has a vocabulary for each language, as MMS does, which is not supported. Save "
            "one language's model with transformers (target_lang=), with only its own entries in vocab.json."
        )
    kind: Any = AutoTokenizer if is_fast else Wav2Vec2CTCTokenizer
    has_config = source.read(CONFIG) is not None  # an adapter's folder has none
    theirs = source.load(kind) if has_config else kind.from_pretrained(source.name, trust_remote_code=False)
    settings = json.loads(source.read(CONFIG) or "{}")
    size = settings.get("vocab_size", len(theirs))
    tokenizer = getattr(theirs, "backend_tokenizer", None) or _of_letters(theirs, size)
    return Labels(tokenizer, settings.get("pad_token_id", theirs.pad_token_id), size)


def _of_letters(theirs: Any, size: int) -> Tokenizer:
    """From a Wav2Vec2CTCTokenizer, without the special tokens that it adds past the head's last row."""
    vocab = {token: row for token, row in theirs.get_vocab().items() if row < size}
    delimiter = theirs.word_delimiter_token if theirs.word_delimiter_token in vocab else " "
    special = [token for token in vocab if re.fullmatch(r"<.+>|\[.+\]", token) or token in theirs.all_special_tokens]
    special = sorted(set(special) - {delimiter}, key=vocab.__getitem__)
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token=next((t for t in special if "unk" in t.lower()), None)))
    tokenizer.normalizer = normalizers.Replace(" ", delimiter)
    tokenizer.decoder = decoders.Sequence([decoders.Replace(delimiter, " "), decoders.Fuse()])
    tokenizer.add_special_tokens(special)
    return tokenizer
