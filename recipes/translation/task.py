"""Training and running a translation model."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...core.errors import InputError, some
from ...core.storage import store
from ...core.training.task import Prediction, Shard
from ..common.data.batching import by_tokens, prefetch
from ..common.data.corpus import sources
from ..common.data.text_files import one_line
from ..common.models import hub
from ..common.models.layers import wrap_layers
from ..common.models.prefix import EncoderCache, Inputs, code_digest, digest_of, real_places, send
from ..common.parts import Batch, TextTask
from ..common.recipe import Inherited, Published
from . import networks, publishing, search
from .data.corpus import load_pairs
from .data.pairs import Languages, Pair
from .schema import TranslationConfig
from .scoring import Scorer

log = logging.getLogger(__name__)

_LANGUAGES = "languages.json"


class TranslationTask(TextTask[Pair]):
    metric, higher_is_better = "bleu", True
    cache: EncoderCache
    # The first T5 files hold this, which no T5 has ever used.
    optional = ("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",)

    def __init__(self, config: TranslationConfig, inherited: Inherited | None, splits: Collection[str]) -> None:
        self._config, self._is_ours = config, config.model.family == "transformer"
        self._corpus, self._languages = load_pairs(config.data, splits, _trained_languages(config, inherited, splits))
        if (
            inherited
            and (old := _stored_languages(inherited)) != self._languages
            and None not in (*old, *self._languages)
        ):
            log.warning("These weights were trained on %s to %s, and this is %s to %s.", *old, *self._languages)
        train = self._corpus.splits.get("train", [])
        if self._is_ours:
            texts = lambda: [one_line(side) for pair in train for side in (pair.source, pair.text)]  # noqa: E731
            self._network = networks.transformer(config, inherited, texts, len(train))
        else:
            self._network = networks.t5(config, inherited, self._languages)
        self.model, self._vocabulary = self._network.model, self._network.vocabulary
        self.outdated = ["embeddings"] if self._network.is_outdated else []
        self._scorer, encoder = Scorer(self._languages[1]), self.model.get_encoder()
        noisy = "tokenizer.options.dropout" if train and self._vocabulary.dropout else None
        settings = code_digest(__package__), sorted(self._network.settings.items())
        self.cache = EncoderCache(
            config.cache, encoder, lambda ids: encoder(input_ids=ids[None])[0][0], settings, noisy
        )
        wrap_layers(self._network.layers, config.trainer)
        self._lengths = {split: self._measure(split) for split in self._corpus.splits}
        self._counts = {split: len(self._order(split, None)) for split in self._corpus.splits}
        if train:
            self._vocabulary.warn_of_dropout()

    def batch_count(self, split: str) -> int:
        return self._counts.get(split, 0)

    def batches(self, split: str, shard: Shard, epoch: int, position: int) -> Iterator[Batch[Pair]]:
        pairs, training = self._corpus.splits[split], split == "train"
        order = self._order(split, f"{self._config.seed}/{epoch}" if training else None)
        chosen = ([pairs[place] for place in places] for places in shard.take(order, position))
        workers, on_gpu = self._config.data.workers, self.device.type == "cuda"
        return prefetch(lambda batch: self._load(batch, noisy=training), chosen, workers, on_gpu)

    def loss(self, batch: Batch[Pair]) -> tuple[Tensor, int]:
        states, real = self._encode(batch.inputs)
        marks, device = self.model.config, self.device
        targets = [
            [*self._vocabulary.encode(one_line(p.text), self.model.training), marks.eos_token_id]
            for p in batch.examples
        ]
        rows = [torch.tensor([marks.decoder_start_token_id, *target[:-1]]) for target in targets]
        inputs = pad_sequence(rows, batch_first=True, padding_value=marks.pad_token_id)
        output = self.model.get_decoder()(
            input_ids=send(inputs, device), encoder_hidden_states=states, encoder_attention_mask=real, use_cache=False
        )[0]
        places = [row * inputs.shape[1] + place for row, target in enumerate(targets) for place in range(len(target))]
        labelled = output.flatten(0, 1).index_select(0, send(torch.tensor(places), device))
        labels = send(torch.tensor([token for target in targets for token in target]), device)
        logits, smoothing = (
            self.model.lm_head(labelled * self._network.scale).float(),
            self._config.model.label_smoothing,
        )
        return functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing), len(places)

    def score(self, batch: Batch[Pair]) -> tuple[Mapping[str, float], list[Prediction]]:
        totals, rows = super().score(batch)
        return totals, [{**row, "source": pair.source} for row, pair in zip(rows, batch.examples, strict=True)]

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return self._scorer.scores(totals)

    def translate(self, lines: Sequence[str]) -> list[str]:
        """One translation for each line, and an empty one for a blank line."""
        pairs = [Pair(line, "", "", place) for place, line in enumerate(lines) if line.strip()]
        lengths, data = [len(self._source_ids(pair.source)) for pair in pairs], self._config.data
        found: dict[int, str] = {}
        for places in by_tokens(lengths, data.batch_tokens, data.batch_size):
            batch = self._load([pairs[place] for place in places], noisy=False)
            found |= dict(zip((pair.line for pair in batch.examples), self._write(batch), strict=True))
        return [found.get(place, "") for place in range(len(lines))]

    def describe(self) -> list[str]:
        config, (source, target) = self._config, self._languages
        search_kind = "greedy search" if config.decode.beams == 1 else f"{config.decode.beams} beams"
        prefix = f", prefix {self._network.prefix!r}" if self._network.prefix else ""
        lines = [
            f"Model: {config.model.name}, {source or 'unknown'} to {target or 'unknown'}{prefix}, "
            f"{self._vocabulary.plain.get_vocab_size()} tokens, {search_kind}"
        ]
        sizes = ", ".join(f"{split} {len(pairs)} pairs" for split, pairs in self._corpus.splits.items())
        first = next((pairs[0].file for pairs in self._corpus.splits.values()), None)
        return [*lines, *([f"Data:  {first}: {sizes}"] if first else [])]

    def fingerprint(self, split: str) -> str:
        """A score depends on the search too, so another search makes earlier scores incomparable."""
        shaping = self._config.data.batch_tokens if split == "train" else asdict(self._config.decode)
        return digest_of(super().fingerprint(split), shaping, self._network.prefix)[:16]

    def scoring_key(self, split: str) -> object:
        model = self._config.model
        return code_digest(__package__), self.fingerprint(split), self.files(), model.max_length, self.annotations()

    def annotations(self) -> dict[str, Any]:
        return {"signature": self._scorer.signatures()}

    def files(self) -> dict[str, bytes]:
        records = {networks.CONFIG: self._network.settings, _LANGUAGES: self._languages}
        own = {name: json.dumps(content).encode() for name, content in records.items()}
        return own | {store.TOKENIZER: self._vocabulary.saved.to_str().encode()}

    def pretrained_weights(self) -> Path | None:
        model = self._config.model
        return hub.fetch_weights(model.name) if model.pretrained and not self._is_ours else None

    def trial(self) -> tuple[str, str, str] | None:
        split = "test" if "test" in self._corpus.splits else "valid"
        given = sources(self._config.data, [split], lambda: {split: []}).get(split)
        return (
            ("translate", "input", self._corpus.splits[split][0].file)
            if isinstance(given, list) and len(given) != 1
            else None
        )

    def publish(self) -> Published | None:
        return None if self._is_ours else publishing.t5(self._network, self._config, self._languages)

    def _totals(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        return self._scorer.totals(references, hypotheses)

    def _order(self, split: str, seed: str | None) -> list[list[int]]:
        return by_tokens(self._lengths[split], self._config.data.batch_tokens, self._config.data.batch_size, seed)

    def _source_ids(self, text: str, noisy: bool = False) -> list[int]:
        return [*self._vocabulary.encode(self._network.prefix + one_line(text), noisy), self.model.config.eos_token_id]

    def _inputs(self, texts: Sequence[str], noisy: bool) -> Inputs[list[int]]:
        return Inputs(self.cache, [self._source_ids(text, noisy) for text in texts], torch.tensor, tuple)

    def _load(self, pairs: Sequence[Pair], noisy: bool) -> Batch[Pair]:
        """A source that is too long, which only scoring and translating have, becomes several inputs."""
        return Batch(pairs, self._inputs([piece for pair in pairs for piece in self._pieces(pair.source)], noisy))

    def _pieces(self, source: str) -> list[str]:
        return search.pieces(source, lambda text: len(self._source_ids(text)) <= self._config.model.max_length)

    def _encode(self, inputs: Inputs[Any]) -> tuple[Tensor, Tensor]:
        cached = inputs.encoded(self.device)
        values, lengths = cached or inputs.padded(self.device, self.model.config.pad_token_id)
        real = real_places(lengths, self.device)
        return values if cached else self.model.get_encoder()(input_ids=values, attention_mask=real)[0], real

    def _write(self, batch: Batch[Pair]) -> list[str]:
        found = search.generate(self.model, *self._encode(batch.inputs), self._config, by_source=self._is_ours)
        texts = iter([self._vocabulary.decode(tokens) for tokens in found])
        return [" ".join(next(texts) for _ in self._pieces(pair.source)).strip() for pair in batch.examples]

    def _measure(self, split: str) -> list[int]:
        """Each pair's length in tokens. Training pairs that are too long leave the corpus."""
        pairs, most, lengths, misspelt = self._corpus.splits[split], self._config.model.max_length, [], []
        for pair in pairs:
            source, target = self._source_ids(pair.source), self._vocabulary.encode(one_line(pair.text))
            lengths.append(max(len(source), len(target) + 1) if split == "train" else len(source))
            if split == "train" and self._vocabulary.has_unknown(source + target):
                misspelt.append(pair.id)
        if misspelt:
            log.warning(
                "%d training pairs hold characters that the tokenizer lacks: %s", len(misspelt), some(misspelt, 3)
            )
        if not (long := [pair.id for pair, length in zip(pairs, lengths, strict=True) if length > most]):
            return lengths
        fault = f"{len(long)} {split} pairs are over model.max_length={most} tokens"
        if split != "train":
            log.warning("%s, and are translated in pieces: %s", fault, some(long))
            return lengths
        if len(long) == len(pairs):
            raise InputError(f"All {fault}. Split them into sentences, or raise that key.")
        log.warning("%s, and are left out: %s", fault, some(long))
        self._corpus.splits[split] = [pair for pair, length in zip(pairs, lengths, strict=True) if length <= most]
        self._corpus.skipped[split] += len(long)
        return [length for length in lengths if length <= most]


def _trained_languages(config: TranslationConfig, inherited: Inherited | None, splits: Collection[str]) -> Languages:
    """Those of the weights, for a job that does not bring training data of its own."""
    if inherited is None:
        return (None, None) if "train" in splits else publishing.languages_of(config.model.name)
    if "train" in splits and inherited.config["data"]["train"] != config.data.train:
        return None, None
    return _stored_languages(inherited)


def _stored_languages(inherited: Inherited) -> Languages:
    source, target = json.loads(inherited.checkpoint.file(_LANGUAGES).read_bytes())
    return source, target
