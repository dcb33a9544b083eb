"""Training a CTC model: our Conformer or wav2vec2."""

import copy
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from ...core import store
from ...core.distributed import on_first
from ...core.errors import InputError, located, some
from ..common import hub
from ..common.recipe import Inherited
from ..common.schema import TokenizerConfig
from ..common.tokenizer import load_tokenizer, train_tokenizer, without_dropout
from . import audio, scoring, wav2vec2
from .conformer import Conformer
from .corpus import load_corpus
from .manifest import Example, Limits
from .schema import AsrConfig
from .task import Batch, SpeechTask

log = logging.getLogger(__name__)

# Attention's memory grows with the square of a clip's length.
MAX_SECONDS = 60


def plain_text(text: str) -> str:
    """What a CTC model learns to write: the text as it is scored, with the apostrophes inside words."""
    # A modifier letter stands in for the apostrophe, since normalising keeps letters.
    return scoring.normalise(re.sub(r"(?<=\w)['’](?=\w)", "ʼ", text)).replace("ʼ", "'")


def _frames_needed(tokens: Sequence[int]) -> int:
    """CTC needs a frame for each token, and one more between equal neighbours."""
    return len(tokens) + sum(a == b for a, b in pairwise(tokens))


def _earlier_tokenizer(config: AsrConfig, inherited: Inherited | None) -> Tokenizer | None:
    """The one that the starting weights were trained with, where a checkpoint has it."""
    if inherited is not None:
        return load_tokenizer(inherited.checkpoint.file(store.TOKENIZER))
    if config.init is None:
        return None
    for folder in (Path(config.init), Path(config.init).parent):
        if store.is_checkpoint(folder) and (folder / store.TOKENIZER).is_file():
            return load_tokenizer(folder / store.TOKENIZER)
    if config.model.family == "conformer" and config.tokenizer.path is None and "head" not in str(config.keymap.skip):
        log.warning(
            "%s comes without its tokenizer, and its head fits no other. Unless the data is the same, "
            "give tokenizer.path, or start the head afresh with 'keymap.skip=[head]'.",
            config.init,
        )
    return None


class CtcTask(SpeechTask):
    def __init__(self, config: AsrConfig, inherited: Inherited | None) -> None:
        super().__init__(config, load_corpus(config.data, Limits(MAX_SECONDS, len)))
        if config.data.language is not None:
            log.warning("data.language has no effect on a CTC model.")
        if inherited is not None and (heads := inherited.config["model"]["heads"]) != config.model.heads:
            raise InputError(
                f"These weights were trained with model.heads={heads}, and would mean nothing with another."
            )
        is_ours = config.model.family == "conformer"
        settings = {} if is_ours else wav2vec2.read_settings(config.model.name, inherited)
        old = _earlier_tokenizer(config, inherited) or wav2vec2.stock_tokenizer(settings)
        with located("tokenizer"):
            self._saved_tokenizer = self._choose_tokenizer(old, inherited)
        self._tokenizer = without_dropout(self._saved_tokenizer)
        self._tokenizer.encode_special_tokens = True
        self._noisy = None
        if dropout := getattr(self._saved_tokenizer.model, "dropout", None):
            log.warning("BPE dropout cannot be seeded, so this run is not repeatable, and a resume not exact.")
            self._noisy = copy.deepcopy(self._tokenizer)
            self._noisy.model.dropout, self._noisy.encode_special_tokens = dropout, True
        tokens = self._tokenizer.get_vocab()
        same = old is not None and old.get_vocab() == tokens
        has_weights = config.init is not None or inherited is not None or (config.model.pretrained and not is_ours)
        self.outdated = ["head"] if old is not None and has_weights and not same else []
        letters = "".join(token for token in tokens if len(token) == 1)
        self._upper = letters.isupper()
        self._blank = max(tokens.values()) + 1
        if is_ours:
            self._network: Conformer | wav2vec2.Wav2Vec2 = Conformer(config.model, self._blank + 1)
        else:
            published = settings[wav2vec2.CONFIG]
            classes = published.get("vocab_size", self._blank) if same else self._blank + 1
            self._blank = published.get("pad_token_id", 0) if same else self._blank
            self._network = wav2vec2.Wav2Vec2(settings, config, classes, self._blank)
        self.model, self.optional = self._network.model, self._network.optional
        self._drop_what_cannot_align()

    def loss(self, batch: Batch) -> tuple[Tensor, int]:
        logits, frames = self._logits(batch)
        targets = [self._target(e.text, length) for e, length in zip(batch.examples, frames, strict=True)]
        tokens = torch.tensor([token for target in targets for token in target], dtype=torch.long, device=logits.device)
        log_probs, lengths = logits.float().log_softmax(-1).transpose(0, 1), torch.tensor(list(map(len, targets)))
        return functional.ctc_loss(log_probs, tokens, torch.tensor(frames), lengths, self._blank, "sum"), max(
            len(tokens), 1
        )

    def pretrained_weights(self) -> Path | None:
        model = self._config.model
        return hub.fetch_weights(model.name) if model.pretrained and model.family != "conformer" else None

    def calibrate(self) -> None:
        """Nothing here depends on the weights."""

    def as_given(self) -> AbstractContextManager[None]:
        return nullcontext()

    def blend_with(self, start: Mapping[str, Any] | None) -> None:
        """A blend runs like any other weights."""

    def files(self) -> dict[str, bytes]:
        return self._network.files() | {store.TOKENIZER: self._saved_tokenizer.to_str().encode()}

    def _choose_tokenizer(self, old: Tokenizer | None, inherited: Inherited | None) -> Tokenizer:
        wanted = self._config.tokenizer
        unchanged = inherited is not None and inherited.continued and inherited.config["tokenizer"] == asdict(wanted)
        if old is not None and (unchanged or wanted == TokenizerConfig()):
            return old
        base = None if wanted.path is None else load_tokenizer(Path(wanted.path))
        if base is not None and wanted == TokenizerConfig(path=wanted.path):
            return base
        texts = [plain_text(example.text) for example in self._corpus.splits["train"]]
        options = (wanted.model, wanted.vocab_size, wanted.special_tokens, wanted.options, base)
        # Training is not repeatable, so one rank does it for all.
        return Tokenizer.from_str(on_first(lambda: train_tokenizer(texts, *options).to_str()))

    def _describe_model(self) -> str:
        return f"CTC over {self._tokenizer.get_vocab_size()} tokens"

    def _features(self, samples: audio.Samples, augment_seed: str | None) -> Tensor:
        return self._network.features(samples, augment_seed)

    def _logits(self, batch: Batch) -> tuple[Tensor, list[int]]:
        return self._network.logits(batch.features.to(next(self.model.parameters()).device), batch.frames)

    def _transcribe(self, batch: Batch) -> list[str]:
        logits, frames = self._logits(batch)
        paths = [path[:length] for path, length in zip(logits.argmax(-1).tolist(), frames, strict=True)]
        return [self._decode([token for token, _ in groupby(path) if token != self._blank]) for path in paths]

    def _spelled(self, text: str) -> str:
        return plain_text(text).upper() if self._upper else plain_text(text)

    def _encode(self, text: str) -> list[int]:
        try:
            return list(self._tokenizer.encode(self._spelled(text), add_special_tokens=False).ids)
        except Exception as error:  # tokenizers raises nothing more specific
            raise InputError(f"The tokenizer cannot encode {text!r}: {error}. Give it an unk_token.") from None

    def _target(self, text: str, frames: int) -> list[int]:
        if self._noisy is not None and self.model.training:
            tokens: list[int] = self._noisy.encode(self._spelled(text), add_special_tokens=False).ids
            if _frames_needed(tokens) <= frames:
                return tokens
        return self._encode(text)

    def _decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._tokenizer.decode(tokens).split())

    def _drop_what_cannot_align(self) -> None:
        usable: list[Example] = []
        short, misspelt = [], []
        for example in self._corpus.splits["train"]:
            tokens = self._encode(example.text)
            if _frames_needed(tokens) > self._network.frames_for(int(example.clip.seconds * audio.RATE)):
                short.append(example.source)
                continue
            usable.append(example)
            if "".join(self._decode(tokens).split()) != "".join(self._spelled(example.text).split()):
                misspelt.append(example.source)
        if not usable:
            raise InputError(f"Every training clip is too short for its transcript: {some(short)}. Check the manifest.")
        if short:
            log.warning("Skipping %d training clips too short for their transcripts: %s", len(short), some(short))
        if misspelt:
            log.warning(
                "The tokenizer cannot spell %d training transcripts: %s. For a new one, pass tokenizer.model=char.",
                len(misspelt),
                some(misspelt, 3),
            )
        self._corpus.splits["train"] = usable
        self._corpus.skipped["train"] += len(short)
