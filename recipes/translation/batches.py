"""Pairs in batches of a like number of tokens."""

import logging
import random
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch

from ...core.errors import InputError, some
from ..common.data.corpus import Corpus
from ..common.models.base import Batch, Loader
from ..common.models.prefix import Inputs, Store
from . import search
from .data.pairs import Pair
from .schema import TranslationConfig

if TYPE_CHECKING:
    from .model import Translator

log = logging.getLogger(__name__)


def by_tokens(lengths: Sequence[int], tokens: int, size: int, shuffle_seed: str | None = None) -> list[list[int]]:
    """Indices, with at most ``tokens`` in a padded batch. The batches' number does not depend on the seed."""
    rng = random.Random(shuffle_seed)
    order = list(range(len(lengths)))
    if shuffle_seed is not None:
        rng.shuffle(order)
    order.sort(key=lengths.__getitem__, reverse=True)
    batches = []
    start = 0
    while start < len(order):
        batches.append(order[start : start + min(max(tokens // lengths[order[start]], 1), size)])
        start += len(batches[-1])
    if shuffle_seed is not None:
        rng.shuffle(batches)
    return batches


class PairBatcher:
    def __init__(self, config: TranslationConfig, corpus: Corpus[Pair], model: "Translator", max_length: int) -> None:
        self._config = config
        self._corpus = corpus
        self._model = model
        self._max_length = max_length
        self._lengths = {split: self._measure(split) for split in corpus.splits}

    def plan(self, split: str, seed: str | None) -> list[Loader]:
        pairs = self._corpus.splits[split]
        lengths = self._lengths[split]
        if seed is None:
            return self.loaders(pairs, lengths, None)
        # Each draw counts as the longest that it could have been, so that every epoch has as many batches.
        bounds = [lengths[index] for index in self._corpus.drawn(lengths, None)]
        return self.loaders([pairs[index] for index in self._corpus.drawn(lengths, seed)], bounds, seed)

    def loaders(self, pairs: Sequence[Pair], lengths: Sequence[int], seed: str | None) -> list[Loader]:
        batches = by_tokens(lengths, self._config.data.batch_tokens, self._config.data.batch_size, seed)
        return [partial(self._load, [pairs[index] for index in indices], seed is not None) for indices in batches]

    def pieces(self, source: str) -> list[str]:
        return search.pieces(source, lambda text: len(self._model.source_ids(text)) <= self._max_length)

    def _load(self, pairs: Sequence[Pair], noisy: bool, store: Store | None) -> Batch[Pair]:
        """A source that is too long, which only scoring and translating have, becomes several inputs."""
        sources = [self._model.source_ids(piece, noisy) for pair in pairs for piece in self.pieces(pair.source)]
        return Batch(pairs, Inputs([partial(torch.tensor, tokens) for tokens in sources], sources, store))

    def warn_of_unread(self, sources: Iterable[tuple[str, str]]) -> None:
        """Names each source that the model cannot take in whole. ``sources`` has where each stands, and its text."""
        most = self._max_length
        long = []
        misspelt = []
        for where, text in sources:
            tokens = self._model.source_ids(text)
            if len(tokens) > most:
                long.append(where)
            if self._model.source_vocabulary.has_unknown(tokens):
                misspelt.append(where)
        if long:
            fault = f"{len(long)} sources are over model.max_length={most} tokens"
            log.warning("%s, and are translated in pieces: %s", fault, some(long))
        if misspelt:
            log.warning("%d sources hold characters that the tokenizer lacks: %s", len(misspelt), some(misspelt))

    def _measure(self, split: str) -> list[int]:
        """Each pair's length in tokens."""
        pairs = self._corpus.splits[split]
        if split == "train":
            return self._measure_training(pairs)
        self.warn_of_unread((pair.id, pair.source) for pair in pairs)
        return [len(self._model.source_ids(pair.source)) for pair in pairs]

    def _measure_training(self, pairs: Sequence[Pair]) -> list[int]:
        """Pairs that are too long leave the corpus."""
        most = self._max_length
        lengths = []
        misspelt = []
        for pair in pairs:
            source = self._model.source_ids(pair.source)
            target = self._model.target_ids(pair.target)
            lengths.append(max(len(source), len(target)))
            if self._model.source_vocabulary.has_unknown(source) or self._model.target_vocabulary.has_unknown(target):
                misspelt.append(pair.id)
        if misspelt:
            log.warning(
                "%d training pairs hold characters that the tokenizer lacks: %s", len(misspelt), some(misspelt, 3)
            )
        if not (long := [pair.id for pair, length in zip(pairs, lengths, strict=True) if length > most]):
            return lengths
        fault = f"{len(long)} train pairs are over model.max_length={most} tokens"
        if len(long) == len(pairs):
            raise InputError(f"All {fault}. Split them into sentences, or raise that key.")
        log.warning("%s, and are left out: %s", fault, some(long))
        self._corpus.splits["train"] = [pair for pair, length in zip(pairs, lengths, strict=True) if length <= most]
        self._corpus.skipped["train"] += len(long)
        return [length for length in lengths if length <= most]
