"""Pairs in batches of a like number of tokens."""

import logging
import random
from collections.abc import Iterable, Sequence
from functools import partial

import torch

from ...core.errors import InputError, some
from ..common.data.corpus import Corpus
from ..common.data.text_files import one_line
from ..common.models.base import Batch, Loader
from ..common.models.prefix import Inputs, Store
from . import search
from .data.pairs import Pair
from .networks import Network
from .schema import TranslationConfig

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
    def __init__(self, config: TranslationConfig, corpus: Corpus[Pair], network: Network) -> None:
        self._config = config
        self._corpus = corpus
        self._network = network
        self._vocabulary = network.vocabulary
        self._lengths = {split: self._measure(split) for split in corpus.splits}

    def plan(self, split: str, seed: str | None) -> list[Loader]:
        pairs = self._corpus.splits[split]
        lengths = self._lengths[split]
        if seed is None:
            return self.loaders(pairs, lengths, None)
        # Each draw counts as the longest that it could have been, so that every epoch has as many batches.
        bounds = [lengths[place] for place in self._corpus.drawn(lengths, None)]
        return self.loaders([pairs[place] for place in self._corpus.drawn(lengths, seed)], bounds, seed)

    def loaders(self, pairs: Sequence[Pair], lengths: Sequence[int], seed: str | None) -> list[Loader]:
        batches = by_tokens(lengths, self._config.data.batch_tokens, self._config.data.batch_size, seed)
        return [partial(self._load, [pairs[place] for place in places], seed is not None) for places in batches]

    def source_ids(self, text: str, noisy: bool = False) -> list[int]:
        tokens = self._vocabulary.encode(self._network.prefix + one_line(text), noisy)
        return [*tokens, self._network.model.config.eos_token_id]

    def pieces(self, source: str) -> list[str]:
        return search.pieces(source, lambda text: len(self.source_ids(text)) <= self._config.model.max_length)

    def _load(self, pairs: Sequence[Pair], noisy: bool, store: Store | None) -> Batch[Pair]:
        """A source that is too long, which only scoring and translating have, becomes several inputs."""
        sources = [self.source_ids(piece, noisy) for pair in pairs for piece in self.pieces(pair.source)]
        return Batch(pairs, Inputs([partial(torch.tensor, tokens) for tokens in sources], sources, store))

    def warn_of_unread(self, sources: Iterable[tuple[str, str]]) -> None:
        """Names each source that the model cannot take in whole. ``sources`` has where each stands, and its text."""
        most = self._config.model.max_length
        long = []
        misspelt = []
        for where, text in sources:
            tokens = self.source_ids(text)
            if len(tokens) > most:
                long.append(where)
            if self._vocabulary.has_unknown(tokens):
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
        return [len(self.source_ids(pair.source)) for pair in pairs]

    def _measure_training(self, pairs: Sequence[Pair]) -> list[int]:
        """Pairs that are too long leave the corpus."""
        most = self._config.model.max_length
        lengths = []
        misspelt = []
        for pair in pairs:
            source = self.source_ids(pair.source)
            target = self._vocabulary.encode(one_line(pair.target))
            lengths.append(max(len(source), len(target) + 1))
            if self._vocabulary.has_unknown(source + target):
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
