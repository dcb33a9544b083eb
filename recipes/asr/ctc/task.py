"""Training a CTC model: our Conformer or wav2vec2."""

import logging
import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ....core.errors import InputError, some
from ....core.storage import store
from ...common.data.corpus import Corpus
from ...common.models import hub
from ...common.models.base import Batch, Loader, Model, Published
from ...common.models.prefix import FrozenPrefix, code_digest, send
from ...common.models.source import Source
from ...common.text.tokenizer import Defaults
from ...common.text.vocabulary import Vocabulary, choose_tokenizer, earlier_tokenizer
from .. import audio, scoring
from ..audio import pauses
from ..batches import ClipBatcher
from ..formats.manifest import Example, Limits
from ..schema import AsrConfig
from . import publishing, wav2vec2
from .conformer import Conformer

log = logging.getLogger(__name__)

# Attention's memory grows with the square of a clip's length.
MAX_SECONDS = 60


def plain_text(text: str, language: str | None = None) -> str:
    """What a CTC model learns to write: the text as it is scored, with the apostrophes inside words."""
    # A modifier letter stands in for the apostrophe, since normalising keeps letters.
    return scoring.normalise(re.sub(r"(?<=\w)['’](?=\w)", "ʼ", text), language).replace("ʼ", "'")


def _frames_needed(tokens: Sequence[int]) -> int:
    """CTC needs a frame for each token, and one more between equal neighbours."""
    return len(tokens) + sum(a == b for a, b in pairwise(tokens))


class CtcModel(Model[Example]):
    max_seconds: float = MAX_SECONDS
    piece_seconds = pauses.MOST
    has_timestamps = False
    batcher: ClipBatcher
    prefix: FrozenPrefix

    def __init__(self, config: AsrConfig, source: Source, corpus: Corpus[Example]) -> None:
        inherited = source.run
        self.config = config
        self.corpus = corpus
        if config.data.language is not None and not scoring.has_own_casing(config.data.language):
            log.warning("data.language has no effect on a CTC model.")
        is_ours = config.model.family == "conformer"
        train = self.corpus.splits.get("train", [])
        settings = {} if is_ours else wav2vec2.read_settings(config.model.name, inherited)
        # An encoder that was pretrained without text has no head, and no tokenizer.
        self.new_layers = ["head"] if inherited and inherited.config.get("selfsup", {}).get("enabled") else []
        old = None if self.new_layers else earlier_tokenizer(config, inherited, "head" if is_ours else None)
        old = old or wav2vec2.stock_tokenizer(settings)
        if self.new_layers and inherited and inherited.continued:
            raise InputError("A resume cannot change selfsup.enabled. Start from this encoder with init=.")
        if old is None and not train:
            raise InputError(f"{config.model.name} has no vocabulary, and so cannot write yet. Train it first.")
        self._vocabulary = Vocabulary(
            choose_tokenizer(
                config.tokenizer,
                old,
                inherited,
                lambda: [plain_text(e.text, config.data.language) for e in train],
                Defaults(),
            )
        )
        tokens = self._vocabulary.plain.get_vocab()
        same = old is not None and old.get_vocab() == tokens
        has_weights = config.init is not None or inherited is not None or config.model.pretrained
        self.mismatched_layers = ["head"] if old is not None and has_weights and not same else []
        self._upper = "".join(token for token in tokens if len(token) == 1).isupper()
        self._blank = max(tokens.values()) + 1
        if is_ours:
            self._network: Conformer | wav2vec2.Wav2Vec2 = Conformer(config.model, self._blank + 1)
        else:
            published = settings[wav2vec2.CONFIG]
            classes = published.get("vocab_size", self._blank) if same else self._blank + 1
            self._blank = published.get("pad_token_id", 0) if same else self._blank
            self._network = wav2vec2.Wav2Vec2(settings, config, classes, self._blank)
        network = self._network
        self.module = network.model
        self.unused_tensors = network.optional
        self.layers = list(network.layers)
        self.why_unshardable = network.irregular
        self.batcher = ClipBatcher(config.data, self.corpus, network)
        stages = network.stages("data.augment" if config.data.augment and train else None)
        self.prefix = FrozenPrefix(config.cache, network.encoder, stages, (code_digest("asr"), network.settings))
        if train:
            self._vocabulary.warn_of_dropout()
            self._drop_what_cannot_align()

    @staticmethod
    def limits(config: AsrConfig, source: Source) -> Limits:
        return Limits(MAX_SECONDS, len)

    def loaders(self, corpus: Corpus[Example], split: str, size: int, seed: str | None) -> list[Loader]:
        return self.batcher.plan(split, seed)

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        logits, frames = self._logits(batch)
        targets = [self._target(e.text, length) for e, length in zip(batch.examples, frames, strict=True)]
        tokens = send(torch.tensor([token for target in targets for token in target], dtype=torch.long), self.device)
        log_probs = logits.float().log_softmax(-1).transpose(0, 1)
        lengths = torch.tensor(list(map(len, targets)))
        summed = functional.ctc_loss(log_probs, tokens, torch.tensor(frames), lengths, self._blank, "sum")
        return summed, max(len(tokens), 1)

    def pretrained_weights(self) -> Path | None:
        model = self.config.model
        return hub.fetch_weights(model.name) if model.pretrained and model.family != "conformer" else None

    def files(self) -> dict[str, bytes]:
        return self._network.files() | {store.TOKENIZER: self._vocabulary.saved.to_str().encode()}

    def publish(self) -> Published | None:
        files = self._network.files()
        return publishing.wav2vec2(files, self._vocabulary.plain, self._blank) if files else None

    def describe(self) -> list[str]:
        tokens = self._vocabulary.plain.get_vocab_size()
        return [f"Model: {self.config.model.name}, CTC over {tokens} tokens"]

    def knows_language(self) -> bool:
        return True

    def transcribe(self, clips: Sequence[audio.Clip]) -> tuple[list[str], None]:
        return self.batcher.transcribe(clips, self.predict), None

    def _logits(self, batch: Batch[Example]) -> tuple[Tensor, list[int]]:
        front = self.prefix.front(batch.inputs, self._network.encode)
        states, lengths = self._network.encode(front.values, front.lengths, None, front.cut)
        return self._network.head(states), lengths

    def predict(self, batch: Batch[Example]) -> list[str]:
        logits, frames = self._logits(batch)
        paths = [path[:length] for path, length in zip(logits.argmax(-1).tolist(), frames, strict=True)]
        return [
            self._vocabulary.decode([token for token, _ in groupby(path) if token != self._blank]) for path in paths
        ]

    def _spelled(self, text: str) -> str:
        plain = plain_text(text, self.config.data.language)
        return plain.upper() if self._upper else plain

    def _target(self, text: str, frames: int) -> list[int]:
        tokens = self._vocabulary.encode(self._spelled(text), noisy=self.module.training)
        return tokens if _frames_needed(tokens) <= frames else self._vocabulary.encode(self._spelled(text))

    def _drop_what_cannot_align(self) -> None:
        usable: list[Example] = []
        short = []
        misspelt = []
        for example in self.corpus.splits["train"]:
            tokens = self._vocabulary.encode(self._spelled(example.text))
            if _frames_needed(tokens) > self._network.frames_for(int(example.clip.seconds * audio.RATE)):
                short.append(example.source)
                continue
            usable.append(example)
            if "".join(self._vocabulary.decode(tokens).split()) != "".join(self._spelled(example.text).split()):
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
        self.corpus.splits["train"] = usable
        self.corpus.skipped["train"] += len(short)
