"""Fine-tuning Whisper, as a Task."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...core.errors import InputError, located, require_choice
from ...core.task import Prediction, Shard
from ..common import hub
from ..common.batching import by_length, prefetch
from ..common.recipe import Inherited
from . import audio, scoring, whisper
from .corpus import check_paths, load_corpus
from .features import LogMel, spec_augment
from .manifest import Example, Limits
from .schema import AsrConfig
from .whisper_files import WhisperFiles, find_files

log = logging.getLogger(__name__)

_CLIPS_FOR_LANGUAGE = 8


@dataclass(frozen=True)
class Batch:
    examples: Sequence[Example]
    features: Tensor
    frames: list[int]


class WhisperTask:
    higher_is_better = False

    def __init__(self, config: AsrConfig, inherited: Inherited | None) -> None:
        require_choice("model.window", config.model.window, ["trim", "full"])
        if not 0 <= (config.model.dropout or 0) < 1:
            raise InputError(f"model.dropout must be at least 0 and below 1, not {config.model.dropout}.")
        check_paths(config.data)
        self._config, self._window = config, config.model.window
        self._given_window = inherited.config["model"]["window"] if inherited else "full"
        self._text = text = WhisperFiles(find_files(config.model.name, inherited), config.model.name)
        chosen = config.data.language and text.language_code(config.data.language)
        self._corpus = load_corpus(config.data, Limits(text.max_seconds, text.encode))
        self._splits = self._corpus.splits
        self._language = chosen or (self._corpus.language and text.language_code(self._corpus.language)) or ""
        self._language_source = "given" if chosen else "the demo's"
        if not self._language and inherited and inherited.config["data"]["train"] == config.data.train:
            self._language, self._language_source = text.generation.get("language", ""), "the checkpoint's"
        self.metric = scoring.choose_metric(example.text for example in self._splits["valid"][:1000])
        self.model = whisper.build_model(text.config, config.model.dropout)
        self._log_mel = LogMel(self.model.config.num_mel_bins, text.max_seconds)

    def batch_count(self, split: str) -> int:
        return math.ceil(len(self._splits.get(split, ())) / self._config.data.batch_size)

    def batches(self, split: str, shard: Shard, epoch: int, position: int) -> Iterator[Batch]:
        examples, data = self._splits[split], self._config.data
        seed = f"{self._config.seed}/{epoch}" if split == "train" else None
        order = by_length([example.clip.seconds for example in examples], data.batch_size, seed)
        chosen = ([examples[place] for place in places] for places in shard.take(order, position))
        return prefetch(lambda batch: self._load(batch, seed if data.augment else None), chosen, data.workers)

    def example_ids(self, batch: Batch) -> list[str]:
        return [example.id for example in batch.examples]

    def loss(self, batch: Batch) -> tuple[Tensor, int]:
        prompt, targets = self._text.prompt(self._language), [self._text.encode(e.text) for e in batch.examples]
        inputs = self._padded([[*prompt, *target[:-1]] for target in targets], self._text.end)
        labels = self._padded([[whisper.IGNORED] * (len(prompt) - 1) + target for target in targets], whisper.IGNORED)
        return whisper.summed_loss(self.model, self._encode(batch), inputs, labels), sum(map(len, targets))

    def score(self, batch: Batch) -> tuple[dict[str, float], list[Prediction]]:
        text, prompt = self._text, self._text.prompt(self._language)
        found = whisper.greedy_search(
            self.model, self._encode(batch), prompt, text.end, text.max_length, text.suppressed, text.suppressed_first
        )
        hypotheses = [text.decode(tokens) for tokens in found]
        return scoring.error_totals([example.text for example in batch.examples], hypotheses), [
            {"id": example.id, "reference": example.text, "hypothesis": hypothesis}
            for example, hypothesis in zip(batch.examples, hypotheses, strict=True)
        ]

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return scoring.error_rates(totals)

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

    def describe(self) -> list[str]:
        sizes = ", ".join(
            f"{split} {len(examples)} clips ({sum(example.clip.seconds for example in examples) / 60:.1f} min)"
            for split, examples in self._splits.items()
        )
        return [
            f"Model: {self._config.model.name}, window {self._window}, "
            f"language {self._language} ({self._language_source})",
            f"Data:  {self._config.data.train or self._config.data.demo}: {sizes}",
        ]

    def counts(self) -> dict[str, dict[str, int]]:
        return {
            split: {"used": len(used), "skipped": self._corpus.skipped[split]} for split, used in self._splits.items()
        }

    def fingerprint(self, split: str) -> str:
        return self._corpus.fingerprint(split)

    def files(self) -> dict[str, bytes]:
        return self._text.to_files(self._language)

    def _load(self, examples: Sequence[Example], augment_seed: str | None) -> Batch:
        clips = []
        for example in examples:
            with located(example.source):
                features = self._log_mel(audio.read(example.clip), trim=self._window == "trim")
            if augment_seed is not None:
                features = spec_augment(features, example.clip.seconds, f"{augment_seed}/{example.id}")
            clips.append(features.T)
        return Batch(examples, pad_sequence(clips, batch_first=True).transpose(1, 2), [len(clip) for clip in clips])

    def _encode(self, batch: Batch) -> whisper.Encoded:
        return whisper.encode(self.model, batch.features.to(self.model.device), batch.frames)

    def _padded(self, rows: Sequence[list[int]], filler: int) -> Tensor:
        width = max(map(len, rows))
        return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=self.model.device)

    @torch.no_grad()
    def _detect_language(self) -> None:
        train, languages = self._splits["train"], self._text.languages()
        self.model.eval()
        with self.as_given():
            sample = self._load(train[:: max(len(train) // _CLIPS_FOR_LANGUAGE, 1)][:_CLIPS_FOR_LANGUAGE], None)
        logits = whisper.next_logits(self.model, self._encode(sample), [self._text.start])
        chance, place = logits[:, list(languages.values())].softmax(-1).mean(0).max(0)
        self._language, self._language_source = list(languages)[int(place)], f"detected, {float(chance):.0%} sure"
        if chance < 0.5:
            log.warning("The language may not be %r. Set it with data.language=CODE.", self._language)
