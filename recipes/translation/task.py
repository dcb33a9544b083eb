"""Training and running a translation model."""

import json
import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...core.errors import InputError
from ...core.storage import store
from ...core.training.precision import overflows_in_fp16
from ..common.config.saved import Inherited
from ..common.config.values import plain
from ..common.data.corpus import Corpus
from ..common.data.text_files import one_line
from ..common.models import hub
from ..common.models.base import Batch, Loader, Model, Published
from ..common.models.prefix import FrozenPrefix, Inputs, Stage, augmented_by, code_digest, real_places, send
from ..common.models.source import Source
from . import networks, publishing, search
from .batches import PairBatcher
from .data.corpus import Bitext, stated_languages
from .data.pairs import Languages, Pair
from .schema import TranslationConfig

log = logging.getLogger(__name__)

_LANGUAGES = "languages.json"
_NEW_TOKENIZER = "Train one that has them: pass tokenizer.model=bpe, and with init= also 'keymap.skip=[embeddings]'."
_OTHER_T5 = "Set model.name to a T5 for these languages, or train from scratch with model=transformer_small."
_WHAT_TO_EXPECT = (
    "This trains from scratch on a small demo corpus. With the defaults it takes about nine minutes on two cores, and "
    "ends near BLEU 1: it shows only the workflow. For a model that translates, run +experiment=translation/adapt."
)


class TranslationModel(Model[Pair]):
    batcher: PairBatcher
    prefix: FrozenPrefix
    # The first T5 files hold this, which no T5 has ever used.
    unused_tensors = ("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",)

    def __init__(self, config: TranslationConfig, source: Source, corpus: Corpus[Pair]) -> None:
        inherited = source.run
        self.config = config
        self._is_ours = config.model.family == "transformer"
        self.corpus = corpus
        self._languages = corpus.languages if isinstance(corpus, Bitext) else _languages_for_use(config, inherited)
        train = self.corpus.splits.get("train", [])
        if self._is_ours:
            texts = lambda: [one_line(side) for pair in train for side in (pair.source, pair.target)]  # noqa: E731
            self._network = networks.transformer(config, inherited, texts, len(train))
        else:
            self._network = networks.t5(config, inherited, self._languages)
        self._check_languages(inherited, corpus.splits)
        is_from_scratch = self._is_ours and inherited is None and config.init is None
        if is_from_scratch and train and config.data.train is None and config.data.demo == "ding_en_de":
            log.info(_WHAT_TO_EXPECT)
        self.module = self._network.model
        self._vocabulary = self._network.vocabulary
        self.mismatched_layers = ["embeddings"] if self._network.is_outdated else []
        encoder = self.module.get_encoder()
        noisy = "tokenizer.options.dropout" if train and self._vocabulary.dropout else None
        settings = code_digest("translation"), sorted(self._network.settings.items())
        self.prefix = FrozenPrefix(
            config.cache, encoder, [Stage("the encoder", [encoder], augmented_by(noisy))], settings
        )
        if config.trainer.precision == "fp16" and overflows_in_fp16(self.module):
            raise InputError("T5 overflows in fp16. Pass trainer.precision=auto, which takes bf16 or fp32.")
        self.layers = self._network.layers
        if not (inherited and inherited.continued and inherited.config["data"]["train"] == config.data.train):
            way_out = _NEW_TOKENIZER if self._is_ours else _OTHER_T5
            self._vocabulary.check_alphabet([pair.source + pair.target for pair in train], way_out)
        self.batcher = PairBatcher(config, self.corpus, self._network)
        if train:
            self._vocabulary.warn_of_dropout()

    def loaders(self, corpus: Corpus[Pair], split: str, size: int, seed: str | None) -> list[Loader]:
        return self.batcher.plan(split, seed)

    def loss(self, batch: Batch[Pair]) -> tuple[Tensor, int]:
        states, real = self._encode(batch.inputs)
        marks = self.module.config
        device = self.device
        targets = [
            [*self._vocabulary.encode(one_line(p.target), self.module.training), marks.eos_token_id]
            for p in batch.examples
        ]
        rows = [torch.tensor([marks.decoder_start_token_id, *target[:-1]]) for target in targets]
        inputs = pad_sequence(rows, batch_first=True, padding_value=marks.pad_token_id)
        output = self.module.get_decoder()(
            input_ids=send(inputs, device), encoder_hidden_states=states, encoder_attention_mask=real, use_cache=False
        )[0]
        places = [row * inputs.shape[1] + place for row, target in enumerate(targets) for place in range(len(target))]
        labelled = output.flatten(0, 1).index_select(0, send(torch.tensor(places), device))
        labels = send(torch.tensor([token for target in targets for token in target]), device)
        logits = self.module.lm_head(labelled * self._network.scale).float()
        smoothing = self.config.model.label_smoothing
        return functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing), len(places)

    def translate(self, lines: Sequence[str]) -> list[str]:
        """One translation for each line, and an empty one for a blank line."""
        pairs = [Pair(line, "", "", place) for place, line in enumerate(lines) if line.strip()]
        lengths = [len(self.batcher.source_ids(pair.source)) for pair in pairs]
        found: dict[int, str] = {}
        for load in self.batcher.loaders(pairs, lengths, None):
            batch = load(None)
            found |= zip((pair.line for pair in batch.examples), self.predict(batch), strict=True)
        return [found.get(place, "") for place in range(len(lines))]

    def describe(self) -> list[str]:
        config = self.config
        source, target = self._languages
        search_kind = "greedy search" if config.decode.beams == 1 else f"{config.decode.beams} beams"
        prefix = f", prefix {self._network.prefix!r}" if self._network.prefix else ""
        return [
            f"Model: {config.model.name}, {source or 'unknown'} to {target or 'unknown'}{prefix}, "
            f"{self._vocabulary.plain.get_vocab_size()} tokens, {search_kind}"
        ]

    def hashed_settings(self, split: str) -> tuple[object, ...]:
        """A score depends on the search too, so another search makes earlier scores incomparable."""
        return self.config.data.batch_tokens if split == "train" else plain(self.config.decode), self._network.prefix

    def files(self) -> dict[str, bytes]:
        records = {networks.CONFIG: self._network.settings, _LANGUAGES: self._languages}
        own = {name: json.dumps(content).encode() for name, content in records.items()}
        return own | {store.TOKENIZER: self._vocabulary.saved.to_str().encode()}

    def pretrained_weights(self) -> Path | None:
        model = self.config.model
        return hub.fetch_weights(model.name) if model.pretrained and not self._is_ours else None

    def publish(self) -> Published | None:
        return None if self._is_ours else publishing.t5(self._network, self.config, self._languages)

    def _check_languages(self, inherited: Inherited | None, splits: Collection[str]) -> None:
        """Weights can learn any pair and be scored on any, but they translate only those that they have learned."""
        pretrained = publishing.language_pairs(self._network.settings)
        if not (self._is_ours or pretrained):  # a T5 that does not say what it knows
            return
        known = list(dict.fromkeys([*([_stored_languages(inherited)] if inherited else []), *pretrained]))
        if not known or any(_agree(pair, self._languages) for pair in known):
            return
        names = [f"{source or 'unknown'} to {target or 'unknown'}" for source, target in (*known, self._languages)]
        fault = f"These weights were trained on {', '.join(names[:-1])}, and this is {names[-1]}."
        if not splits:
            raise InputError(f"{fault} Change data.source_language and data.target_language, or train on that pair.")
        log.info("%s", fault)

    def _encode(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        encoder = self.module.get_encoder()

        def run(ids: Tensor, lengths: list[int], cut: int = 1) -> tuple[Tensor, list[int]]:
            return encoder(input_ids=ids, attention_mask=real_places(lengths, ids.device))[0], lengths

        front = self.prefix.front(inputs, run, self.module.config.pad_token_id)
        states = front.values if front.cut else run(front.values, front.lengths)[0]
        return states, real_places(front.lengths, self.device)

    def predict(self, batch: Batch[Pair]) -> list[str]:
        found = search.generate(self.module, *self._encode(batch.inputs), self.config, by_source=self._is_ours)
        texts = iter([self._vocabulary.decode(tokens) for tokens in found])
        return [" ".join(next(texts) for _ in self.batcher.pieces(pair.source)).strip() for pair in batch.examples]


def _languages_for_use(config: TranslationConfig, inherited: Inherited | None) -> Languages:
    stated, trained = stated_languages(config.data), trained_languages(config, inherited, ())
    return stated[0] or trained[0], stated[1] or trained[1]


def trained_languages(config: TranslationConfig, inherited: Inherited | None, splits: Collection[str]) -> Languages:
    """Those of the weights, for a job that does not bring training data of its own."""
    if inherited is None:
        return (None, None) if "train" in splits else publishing.languages_of(config.model.name)
    if "train" in splits and inherited.config["data"]["train"] != config.data.train:
        return None, None
    return _stored_languages(inherited)


def _agree(one: Languages, other: Languages) -> bool:
    return all(ours == theirs or None in (ours, theirs) for ours, theirs in zip(one, other, strict=True))


def _stored_languages(inherited: Inherited) -> Languages:
    source, target = json.loads(inherited.checkpoint.read(_LANGUAGES))
    return source, target
