"""What all CTC models share: batches, the loss, greedy decoding, and a head that grows with the vocabulary."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ....core.errors import InputError, some
from ....core.names import Names
from ....core.storage import store
from ...common.data.corpus import Corpus
from ...common.models.base import Batch, Loader, Model
from ...common.models.devices import send
from ...common.models.prefix import FrozenPrefix, Stage, code_digest
from ...common.models.source import Source
from .. import audio, scoring
from ..audio import pauses
from ..batches import ClipBatcher
from ..formats.manifest import Example, Limits
from ..schema import AsrConfig
from .labels import Labels, choose_labels, plain_text

log = logging.getLogger(__name__)

# Attention's memory grows with the square of a clip's length.
MAX_SECONDS = 60


def _frames_needed(tokens: Sequence[int]) -> int:
    """CTC needs a frame for each token, and one more between equal neighbours."""
    return len(tokens) + sum(a == b for a, b in pairwise(tokens))


class CtcModel(Model[Example]):
    """A subclass builds a module with ``labels.size`` outputs, and then calls ``connect``."""

    max_seconds: float = MAX_SECONDS
    piece_seconds = pauses.MOST
    has_timestamps = False
    #: Of its one view of a clip, for the encoder cache.
    key = ""
    prefix: FrozenPrefix

    def __init__(self, config: AsrConfig, source: Source, corpus: Corpus[Example], old: Labels | None) -> None:
        """``old`` are the labels of the starting weights."""
        self.config = config
        self.corpus = corpus
        if config.data.language is not None and not scoring.has_own_casing(config.data.language):
            log.warning("data.language has no effect on a CTC model.")
        train = corpus.splits.get("train", [])
        self.augmented = "data.augment" if config.data.augment and train else None
        chosen, self.labels = choose_labels(config, old, source.run, train)
        has_weights = config.init is not None or source.run is not None or config.model.pretrained
        if has_weights and old and old.tokens != chosen.tokens:
            self.mismatched_layers = ["head"]
        self.grown_layers = ["head"] if has_weights and self.labels is not chosen else []
        # A stored run may have grown from a head of any smaller size. The digest of its start vouches for that head.
        is_stored = source.run is not None and source.run.continued
        self._starting_sizes = range(1, chosen.size) if is_stored else [chosen.size] if self.grown_layers else []

    def connect(self, encoder: torch.nn.Module, stages: Sequence[Stage], settings: object) -> None:
        """Sets up the batches and the encoder cache. The arguments are those of ``FrozenPrefix``."""
        self.batcher = ClipBatcher(self.config.data, self.corpus, self)
        self.prefix = FrozenPrefix(self.config.cache, encoder, stages, (code_digest("asr"), settings))
        if self.corpus.splits.get("train"):
            self.labels.vocabulary.warn_of_dropout()
            self._drop_what_cannot_align()

    def features(self, samples: audio.Samples, augment_seed: str | None) -> Tensor:
        """A clip's input to the encoder, time first."""
        raise NotImplementedError

    def has_frames(self, samples: int, frames: int) -> bool:
        """Whether a clip of so many samples gives at least so many frames of logits."""
        raise NotImplementedError

    def logits(self, batch: Batch[Example], decoding: bool = False) -> tuple[Tensor, list[int]]:
        """(batch, frames, labels), and each clip's number of frames."""
        raise NotImplementedError

    @staticmethod
    def limits(config: AsrConfig, source: Source) -> Limits:
        return Limits(MAX_SECONDS, len)

    def loaders(self, corpus: Corpus[Example], split: str, size: int, seed: str | None) -> list[Loader]:
        return self.batcher.plan(split, seed)

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        logits, frames = self.logits(batch)
        targets = [self._target(example, length) for example, length in zip(batch.examples, frames, strict=True)]
        tokens = torch.tensor([token for target in targets for token in target], dtype=torch.long)
        log_probs = logits.float().log_softmax(-1).transpose(0, 1)
        if log_probs.is_mps:  # torch has no kernel for it there
            log_probs = log_probs.cpu()
        lengths = torch.tensor(frames), torch.tensor(list(map(len, targets)))
        summed = functional.ctc_loss(log_probs, send(tokens, log_probs.device), *lengths, self.labels.blank, "sum")
        return summed.to(logits.device), max(len(tokens), 1)

    def predict(self, batch: Batch[Example]) -> list[str]:
        logits, frames = self.logits(batch, decoding=True)
        paths = logits.argmax(-1).tolist()
        return [self.labels.decode(path[:length]) for path, length in zip(paths, frames, strict=True)]

    def read_weights(self, path: Path) -> dict[str, Any]:
        tensors = super().read_weights(path)
        index = Names(self.module)
        for name in tensors.keys() & index.with_aliases(index.tree.select(["head"])):
            if len(tensors[name]) in self._starting_sizes:
                tensors[name] = self.labels.with_new_rows(tensors[name])
        return tensors

    def files(self) -> dict[str, bytes]:
        return {store.TOKENIZER: self.labels.vocabulary.saved.to_str().encode()}

    def describe(self) -> list[str]:
        return [f"Model: {self.config.model.name}, CTC over {len(self.labels.tokens)} tokens"]

    def knows_language(self) -> bool:
        return True

    def transcribe(self, clips: Sequence[audio.Clip]) -> tuple[list[str], None]:
        return self.batcher.transcribe(clips, self.predict), None

    def _text(self, example: Example) -> str:
        return plain_text(example.text, self.config.data.language)

    def _target(self, example: Example, frames: int) -> list[int]:
        tokens = self.labels.encode(self._text(example), noisy=self.module.training)
        return tokens if _frames_needed(tokens) <= frames else self.labels.encode(self._text(example))

    def _drop_what_cannot_align(self) -> None:
        usable: list[Example] = []
        short = []
        for example in self.corpus.splits["train"]:
            needed = _frames_needed(self.labels.encode(self._text(example)))
            if self.has_frames(int(example.clip.seconds * audio.RATE), needed):
                usable.append(example)
            else:
                short.append(example.source)
        if not usable:
            raise InputError(f"Every training clip is too short for its transcript: {some(short)}. Check the manifest.")
        if short:
            log.warning("Skipping %d training clips too short for their transcripts: %s", len(short), some(short))
        if misspelt := [example.source for example in usable if not self.labels.spells(self._text(example))]:
            log.warning(
                "The tokenizer cannot spell %d training transcripts: %s. It grows in a run that starts with init=.",
                len(misspelt),
                some(misspelt, 3),
            )
        self.corpus.splits["train"] = usable
        self.corpus.skipped["train"] += len(short)
