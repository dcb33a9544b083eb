"""Fine-tuning Whisper."""

import json
import logging
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ....core.averaging.merge_inputs import vocabulary
from ....core.errors import InputError
from ....core.storage import store
from ...common.data.batching import by_length
from ...common.models import hub
from ...common.models.layers import wrap_layers
from ...common.models.prefix import EncoderCache, code_digest, digest_of, real_places, send
from ...common.parts import Batch
from ...common.recipe import Inherited, Published
from ...common.schema import TokenizerConfig
from .. import audio
from ..audio import pauses
from ..audio.features import WhisperLogMel, spec_augment
from ..batches import SpeechTask
from ..corpus import demo_language, load_clips
from ..formats.manifest import Example, Limits
from ..schema import AsrConfig
from . import model as whisper, publishing
from .files import WhisperFiles, find_files

log = logging.getLogger(__name__)

_CLIPS_FOR_LANGUAGE = 8
_PIECE = "frostline_piece_seconds"


class WhisperTask(SpeechTask):
    """Its view is the window: "trim" or "full"."""

    def __init__(self, config: AsrConfig, inherited: Inherited | None, splits: Collection[str]) -> None:
        if config.tokenizer != TokenizerConfig():
            raise InputError("Whisper keeps its own tokenizer. The tokenizer keys are for CTC models.")
        files = find_files(config.model.name, inherited)
        self._text = text = WhisperFiles(files, config.model.name)
        self._language, self._language_source = _known_language(config, inherited, splits, text)
        super().__init__(config, load_clips(config.data, splits, Limits(text.max_seconds, text.encode)))
        self._view, self.max_seconds = config.model.window, text.max_seconds
        if lengths := sorted(example.clip.seconds for example in self._corpus.splits.get("train", [])):
            # Tuned on short clips, Whisper stops early on long ones. So it is told what it is used to.
            text.generation[_PIECE] = round(min(max(lengths[len(lengths) * 95 // 100], pauses.LEAST), pauses.MOST), 1)
        self.piece_seconds = text.generation.get(_PIECE, pauses.MOST)
        self._given_window = inherited.config["model"]["window"] if inherited else "full"
        self.model = model = whisper.build_model(text.config, config.model.dropout)
        wrap_layers([*model.model.encoder.layers, *model.model.decoder.layers], config.trainer, whisper.LAYER)
        self._log_mel = WhisperLogMel(model.config.num_mel_bins, text.max_seconds)
        self.cache = EncoderCache(
            config.cache,
            model.model.encoder,
            lambda features: whisper.encode(model, features[None], None).states[0],
            (code_digest(__package__), model.config.encoder_attention_heads, model.config.activation_function),
            "data.augment" if config.data.augment and "train" in splits else None,
        )
        own = files[store.TOKENIZER]
        theirs = inherited.checkpoint.file(store.TOKENIZER).read_bytes() if inherited else own
        fits = own == theirs or vocabulary(json.loads(own)) == vocabulary(json.loads(theirs))
        self.outdated = [] if fits else ["embeddings"]

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        prompt, targets = self._text.prompt(self._language), [self._text.encode(e.text) for e in batch.examples]
        width = len(prompt) + max(map(len, targets)) - 1
        inputs = [[*prompt, *target[:-1], *[self._text.end] * width][:width] for target in targets]
        places = [row * width + len(prompt) - 1 + n for row, target in enumerate(targets) for n in range(len(target))]
        labels = [token for target in targets for token in target]
        tensors = [send(torch.tensor(values), self.device) for values in (inputs, places, labels)]
        return whisper.summed_loss(self.model, self._encode(batch), *tensors), len(labels)

    def pretrained_weights(self) -> Path | None:
        model = self._config.model
        return hub.fetch_weights(model.name) if model.pretrained and model.name != "smoke" else None

    def calibrate(self) -> None:
        if not self._language and (examples := next(iter(self._corpus.splits.values()), None)):
            self._language, chance = self._detect_language([example.clip for example in examples])
            self._language_source = f"detected, {chance:.0%} sure"

    def knows_language(self) -> bool:
        return bool(self._language)

    def transcribe(self, clips: Sequence[audio.Clip]) -> list[str]:
        known = self._language
        try:
            if clips and not known:
                self._language = self._detect_language(clips)[0]
            return super().transcribe(clips)
        finally:
            self._language = known

    @contextmanager
    def as_given(self) -> Iterator[None]:
        # Stock weights fail on a trimmed window until they are trained on one. No step would use those outputs.
        self._view, self._may_cache = self._given_window, self._given_window == self._config.model.window
        try:
            yield
        finally:
            self._view, self._may_cache = self._config.model.window, True

    def blend_with(self, start: Mapping[str, Any] | None) -> None:
        if start is None or start["model"]["window"] == "full":
            self.run_as_published()

    def run_as_published(self) -> str | None:
        before, self._view, self._config.model.window = self._view, "full", "full"
        return None if before == "full" else f"at the {self.max_seconds:g} s window, which other programs use"

    def publish(self) -> Published:
        return publishing.whisper(self._text, self._language, self.model.config.num_mel_bins)

    def files(self) -> dict[str, bytes]:
        return self._text.to_files(self._language)

    def fingerprint(self, split: str) -> str:
        own = super().fingerprint(split)
        return digest_of(own, count)[:16] if split == "train" and (count := self._full_batches()) else own

    def _describe_model(self) -> str:
        mixed = f" ({count} batches an epoch in full)" if (count := self._full_batches()) else ""
        language = f"{self._language} ({self._language_source})" if self._language else "detected in each file"
        return f"window {self._view}{mixed}, language {language}"

    def _full_batches(self) -> int:
        model, clips = self._config.model, len(self._corpus.splits.get("train", ()))
        return round(model.full_share * (clips // self._config.data.batch_size)) if model.window == "trim" else 0

    def _order(self, examples: Sequence[Example], seed: str | None) -> list[tuple[list[int], str]]:
        """The same few clips get the full window in each epoch, so that the cache has them."""
        if seed is None or not (count := self._full_batches()):
            return super()._order(examples, seed)
        size, places = self._config.data.batch_size, list(range(len(examples)))
        random.Random(0).shuffle(places)
        full, rest = (
            [[part[n] for n in batch] for batch in by_length([examples[n].clip.seconds for n in part], size, seed)]
            for part in (places[: count * size], places[count * size :])
        )
        order = [(batch, "trim") for batch in rest]
        for number, batch in enumerate(full):
            order.insert(int((number + 0.5) * (len(rest) + count) / count), (batch, "full"))
        return order

    def _features(self, samples: audio.Samples, view: str, augment_seed: str | None) -> Tensor:
        features = self._log_mel(samples, trim=view == "trim")
        return features if augment_seed is None else spec_augment(features, len(samples) / audio.RATE, augment_seed)

    def _write(self, batch: Batch[Example]) -> list[str]:
        text, prompt = self._text, self._text.prompt(self._language)
        found = whisper.greedy_search(
            self.model, self._encode(batch), prompt, text.end, text.max_length, text.suppressed, text.suppressed_first
        )
        return [text.decode(tokens) for tokens in found]

    def _encode(self, batch: Batch[Example]) -> whisper.Encoded:
        cached = batch.inputs.encoded(self.device)
        values, lengths = cached or batch.inputs.padded(self.device)
        real = real_places(lengths, self.device) if min(lengths) < max(lengths) else None
        return whisper.Encoded(values, real) if cached else whisper.encode(self.model, values, real)

    @torch.no_grad()
    def _detect_language(self, clips: Sequence[audio.Clip]) -> tuple[str, float]:
        sample, languages = (
            clips[:: max(len(clips) // _CLIPS_FOR_LANGUAGE, 1)][:_CLIPS_FOR_LANGUAGE],
            self._text.languages(),
        )
        self.model.eval()
        with self.as_given():
            heard = self._encode(self._load([Example("", "", clip) for clip in sample], self._view, None))
        logits = whisper.next_logits(self.model, heard, [self._text.start])
        chance, place = logits[:, list(languages.values())].softmax(-1).mean(0).max(0)
        if chance < 0.5:
            log.warning("The language may not be %r. Set it with data.language=CODE.", list(languages)[int(place)])
        return list(languages)[int(place)], float(chance)


def _known_language(
    config: AsrConfig, inherited: Inherited | None, splits: Collection[str], text: WhisperFiles
) -> tuple[str, str]:
    """The code and where it comes from. No code where it must be detected."""
    chosen = config.data.language and text.language_code(config.data.language)
    if demo := not chosen and demo_language(config.data, splits):
        return text.language_code(demo), "the demo's"
    if chosen or not text.multilingual:
        return chosen or "en", "given" if text.multilingual else "the model's only one"
    has_other_data = "train" in splits and not (inherited and inherited.config["data"]["train"] == config.data.train)
    if has_other_data or not (stored := text.generation.get("language")):
        return "", ""
    return text.language_code(stored.strip("<|>")), "the checkpoint's"
