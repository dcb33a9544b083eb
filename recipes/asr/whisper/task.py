"""Fine-tuning Whisper."""

import copy
import json
import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ....core.averaging.merge_inputs import vocabulary
from ....core.errors import InputError
from ....core.freezing.modes import modes_restored
from ....core.training.task import Prediction
from ...common.config.saved import Inherited
from ...common.models import hub
from ...common.models.prefix import FrozenPrefix, code_digest, digest_of, real_places, send
from ...common.parts import AssembledTask, Batch
from ...common.recipe import Published
from ...common.schema import TokenizerConfig
from ..audio import Clip, pauses
from ..corpus import demo_language, load_clips, scorer_for
from ..formats.manifest import Example, Limits
from ..schema import AsrConfig
from ..scoring import ErrorRates
from . import publishing
from .batches import WhisperBatcher
from .files import TOKENIZER, WhisperFiles, find_files
from .model import Heard, Whisper, stock_model
from .search import Decoding, greedy_search
from .window import Window

log = logging.getLogger(__name__)

_CLIPS_FOR_LANGUAGE = 8
_PIECE = "frostline_piece_seconds"


class WhisperTask(AssembledTask[Example]):
    model: Whisper
    batcher: WhisperBatcher
    scorer: ErrorRates
    prefix: FrozenPrefix

    def __init__(self, config: AsrConfig, inherited: Inherited | None, splits: Collection[str]) -> None:
        if config.tokenizer != TokenizerConfig():
            raise InputError("Whisper keeps its own tokenizer. The tokenizer keys are for CTC models.")
        files = find_files(config.model.name, inherited)
        self.config = config
        self.text = text = WhisperFiles(files, config.model.name)
        self._known_language = _known_language(config, inherited, splits, text)
        self.corpus = load_clips(config.data, splits, Limits(text.max_seconds, text.encode))
        self.scorer = scorer_for(self.corpus)
        self.metric = self.scorer.metric
        if lengths := sorted(example.clip.seconds for example in self.corpus.splits.get("train", [])):
            # Tuned on short clips, Whisper stops early on long ones. So it is told what it is used to.
            text.generation[_PIECE] = round(min(max(lengths[len(lengths) * 95 // 100], pauses.LEAST), pauses.MOST), 1)
        self.max_seconds = text.max_seconds
        self.piece_seconds: float = text.generation.get(_PIECE, pauses.MOST)
        self.model = model = Whisper(stock_model(text.config, config.model.dropout))
        self.layers = [*model.model.encoder.layers, *model.model.decoder.layers]
        window = Window(config.model.window, text.max_seconds, model.config.num_mel_bins)
        self.batcher = WhisperBatcher(config.data, self.corpus, view=window, full_share=config.model.full_share)
        self._given_window = inherited.config["model"]["window"] if inherited else "full"
        self.prefix = FrozenPrefix(
            config.cache,
            [model.model.encoder],
            lambda features: model.encode(Heard(features[None], None, is_encoded=False)).values[0],
            (code_digest("asr"), model.config.encoder_attention_heads, model.config.activation_function),
            "data.augment" if config.data.augment and "train" in splits else None,
        )
        own = files[TOKENIZER]
        theirs = inherited.checkpoint.read(TOKENIZER) if inherited else own
        fits = own == theirs or vocabulary(json.loads(own)) == vocabulary(json.loads(theirs))
        self.outdated = [] if fits else ["embeddings"]

    @cached_property
    def language(self) -> tuple[str, str]:
        """The code and where it comes from. First asked for once the weights are loaded, which may have to tell."""
        examples = next(iter(self.corpus.splits.values()), None)
        if self._known_language[0] or not examples:
            return self._known_language
        code, chance = self._detect_language([example.clip for example in examples])
        return code, f"detected, {chance:.0%} sure"

    def under(self, config: AsrConfig) -> Self:
        other = copy.copy(self)
        other.config = config
        other.language = self.language
        other.batcher = self._batcher_at(config.model.window)
        return other

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        prompt = self.text.prompt(self.language[0])
        targets = [self.text.encode(example.text) for example in batch.examples]
        width = len(prompt) + max(map(len, targets)) - 1
        inputs = [[*prompt, *target[:-1], *[self.text.end] * width][:width] for target in targets]
        places = [row * width + len(prompt) - 1 + n for row, target in enumerate(targets) for n in range(len(target))]
        labels = [token for target in targets for token in target]
        logits = self.model(self.heard(batch), self._sent(inputs), self._sent(places))
        return functional.cross_entropy(logits.float(), self._sent(labels), reduction="sum"), len(labels)

    def predict(self, batch: Batch[Example], language: str = "") -> list[str]:
        prompt = self.text.prompt(language or self.language[0])
        return [self.text.decode(tokens) for tokens in greedy_search(self.model, self.heard(batch), prompt, self.text)]

    def heard(self, batch: Batch[Example]) -> Heard:
        stored = self.prefix.outputs(batch.inputs)
        values, lengths = stored or batch.inputs.padded(self.device)
        real = real_places(lengths, self.device) if min(lengths) < max(lengths) else None
        return Heard(values, real, is_encoded=stored is not None)

    def knows_language(self) -> bool:
        return bool(self.language[0])

    def transcribe(self, clips: Sequence[Clip]) -> list[str]:
        if not clips:
            return []
        language = self.language[0] or self._detect_language(clips)[0]
        return self.batcher.transcribe(clips, partial(self.predict, language=language))

    def pretrained_weights(self) -> Path | None:
        model = self.config.model
        return hub.fetch_weights(model.name) if model.pretrained and model.name != "smoke" else None

    def publish(self) -> Published:
        return publishing.whisper(self.text, self.language[0], self.model.config.num_mel_bins)

    def files(self) -> dict[str, bytes]:
        return self.text.to_files(self.language[0])

    def fingerprint(self, split: str) -> str:
        own = super().fingerprint(split)
        return digest_of(own, count)[:16] if split == "train" and (count := self.batcher.full_batches()) else own

    def scoring_key(self, split: str) -> object:
        return digest_of(self.prefix.settings, self.batcher.content(split), self.batcher.view.kind, self.files())

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        return self.scorer.kinds(predictions) | super().details(predictions)

    def trial(self) -> tuple[str, str, str]:
        return "transcribe", "audio", self.corpus.splits["valid"][0].clip.path

    def describe(self) -> list[str]:
        mixed = f" ({count} batches an epoch in full)" if (count := self.batcher.full_batches()) else ""
        code, source = self.language
        language = f"{code} ({source})" if code else "detected in each file"
        model = f"Model: {self.config.model.name}, window {self.batcher.view.kind}{mixed}, language {language}"
        return [model, *self.batcher.describe()]

    def _sent(self, values: Sequence[object]) -> Tensor:
        return send(torch.tensor(values), self.device)

    def _batcher_at(self, kind: str) -> WhisperBatcher:
        window = self.batcher.view
        return replace(self.batcher, view=replace(window, kind=kind, is_stored=kind == window.kind))

    def _detect_language(self, clips: Sequence[Clip]) -> tuple[str, float]:
        sample = clips[:: max(len(clips) // _CLIPS_FOR_LANGUAGE, 1)][:_CLIPS_FOR_LANGUAGE]
        languages = self.text.languages()
        batch = self._batcher_at(self._given_window).load([Example("", "", clip) for clip in sample], None, None)
        with torch.no_grad(), modes_restored(self.model):
            self.model.eval()
            logits = Decoding(self.model, self.heard(batch)).advance([[self.text.start]] * len(sample)).float()
        chance, place = logits[:, list(languages.values())].softmax(-1).mean(0).max(0)
        code = list(languages)[int(place)]
        if chance < 0.5:
            log.warning("The language may not be %r. Set it with data.language=CODE.", code)
        return code, float(chance)


def _known_language(
    config: AsrConfig, inherited: Inherited | None, splits: Collection[str], text: WhisperFiles
) -> tuple[str, str]:
    """The code and where it comes from. No code where it must be detected."""
    if config.data.language:
        return text.language_code(config.data.language), "given" if text.multilingual else "the model's only one"
    if demo := demo_language(config.data, splits):
        return text.language_code(demo), "the demo's"
    if not text.multilingual:
        return "en", "the model's only one"
    has_other_data = "train" in splits and not (inherited and inherited.config["data"]["train"] == config.data.train)
    if has_other_data or not (stored := text.generation.get("language")):
        return "", ""
    return text.language_code(stored.strip("<|>")), "the checkpoint's"
