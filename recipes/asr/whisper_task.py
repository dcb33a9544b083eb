"""Fine-tuning Whisper."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...core import store
from ...core.errors import InputError
from ...core.merge_inputs import vocabulary
from ..common import hub
from ..common.recipe import Inherited
from ..common.schema import TokenizerConfig
from . import audio, whisper
from .corpus import load_corpus
from .features import WhisperLogMel, spec_augment
from .manifest import Limits
from .schema import AsrConfig
from .task import Batch, SpeechTask
from .whisper_files import WhisperFiles, find_files

log = logging.getLogger(__name__)

_CLIPS_FOR_LANGUAGE = 8


class WhisperTask(SpeechTask):
    optional: Sequence[str] = ()

    def __init__(self, config: AsrConfig, inherited: Inherited | None) -> None:
        if config.tokenizer != TokenizerConfig():
            raise InputError("Whisper keeps its own tokenizer. The tokenizer keys are for CTC models.")
        files = find_files(config.model.name, inherited)
        self._text = text = WhisperFiles(files, config.model.name)
        chosen = config.data.language and text.language_code(config.data.language)
        super().__init__(config, load_corpus(config.data, Limits(text.max_seconds, text.encode)))
        self._window = config.model.window
        self._given_window = inherited.config["model"]["window"] if inherited else "full"
        self._language = chosen or (self._corpus.language and text.language_code(self._corpus.language)) or ""
        self._language_source = "given" if chosen else "the demo's"
        if not self._language and inherited and inherited.config["data"]["train"] == config.data.train:
            self._language, self._language_source = text.generation.get("language", ""), "the checkpoint's"
        self.model = whisper.build_model(text.config, config.model.dropout)
        self._log_mel = WhisperLogMel(self.model.config.num_mel_bins, text.max_seconds)
        own = files[store.TOKENIZER]
        theirs = inherited.checkpoint.file(store.TOKENIZER).read_bytes() if inherited else own
        fits = own == theirs or vocabulary(json.loads(own)) == vocabulary(json.loads(theirs))
        self.outdated = [] if fits else ["embeddings"]

    def loss(self, batch: Batch) -> tuple[Tensor, int]:
        prompt, targets = self._text.prompt(self._language), [self._text.encode(e.text) for e in batch.examples]
        inputs = self._padded([[*prompt, *target[:-1]] for target in targets], self._text.end)
        labels = self._padded([[whisper.IGNORED] * (len(prompt) - 1) + target for target in targets], whisper.IGNORED)
        return whisper.summed_loss(self.model, self._encode(batch), inputs, labels), sum(map(len, targets))

    def pretrained_weights(self) -> Path | None:
        model = self._config.model
        return hub.fetch_weights(model.name) if model.pretrained and model.name != "smoke" else None

    def calibrate(self) -> None:
        if not self._text.multilingual:
            self._language, self._language_source = "en", "the model's only one"
        elif not self._language:
            self._detect_language()

    @contextmanager
    def as_given(self) -> Iterator[None]:
        # Stock weights fail on a trimmed window until they are trained on one.
        self._window = self._given_window
        try:
            yield
        finally:
            self._window = self._config.model.window

    def blend_with(self, start: Mapping[str, Any] | None) -> None:
        if start is None or start["model"]["window"] == "full":
            self._window = self._config.model.window = "full"

    def files(self) -> dict[str, bytes]:
        return self._text.to_files(self._language)

    def _describe_model(self) -> str:
        return f"window {self._window}, language {self._language} ({self._language_source})"

    def _features(self, samples: audio.Samples, augment_seed: str | None) -> Tensor:
        features = self._log_mel(samples, trim=self._window == "trim")
        return features if augment_seed is None else spec_augment(features, len(samples) / audio.RATE, augment_seed)

    def _transcribe(self, batch: Batch) -> list[str]:
        text, prompt = self._text, self._text.prompt(self._language)
        found = whisper.greedy_search(
            self.model, self._encode(batch), prompt, text.end, text.max_length, text.suppressed, text.suppressed_first
        )
        return [text.decode(tokens) for tokens in found]

    def _encode(self, batch: Batch) -> whisper.Encoded:
        return whisper.encode(self.model, batch.features.to(self.model.device), batch.frames)

    def _padded(self, rows: Sequence[list[int]], filler: int) -> Tensor:
        width = max(map(len, rows))
        return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=self.model.device)

    @torch.no_grad()
    def _detect_language(self) -> None:
        train, languages = self._corpus.splits["train"], self._text.languages()
        self.model.eval()
        with self.as_given():
            sample = self._load(train[:: max(len(train) // _CLIPS_FOR_LANGUAGE, 1)][:_CLIPS_FOR_LANGUAGE], None)
        logits = whisper.next_logits(self.model, self._encode(sample), [self._text.start])
        chance, place = logits[:, list(languages.values())].softmax(-1).mean(0).max(0)
        self._language, self._language_source = list(languages)[int(place)], f"detected, {float(chance):.0%} sure"
        if chance < 0.5:
            log.warning("The language may not be %r. Set it with data.language=CODE.", self._language)
