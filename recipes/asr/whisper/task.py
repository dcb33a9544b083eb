"""Fine-tuning Whisper."""

import copy
import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from ....core.averaging.merge_inputs import vocabulary
from ....core.errors import InputError
from ....core.freezing.modes import modes_restored
from ....core.training.task import Prediction
from ...common.config.saved import Inherited
from ...common.models import hub
from ...common.models.prefix import FrozenPrefix, code_digest, digest_of, send
from ...common.parts import AssembledTask, Batch
from ...common.recipe import Published
from ...common.schema import TokenizerConfig
from ..audio import Clip, pauses, read
from ..audio.silence import may_hold_speech
from ..corpus import demo_language, load_clips, scorer_for
from ..formats.manifest import Example, Limits
from ..schema import AsrConfig
from ..scoring import ErrorRates
from ..transcripts import Segment
from . import publishing
from .batches import WhisperBatch, WhisperBatcher
from .files import TOKENIZER, WhisperFiles, find_files
from .joining import Joiner, Lesson
from .model import Heard, Whisper, stock_model
from .rows import limit_rows
from .search import Decoding, Hypothesis, Search
from .walking import walk
from .window import Window

log = logging.getLogger(__name__)

_CLIPS_FOR_LANGUAGE = 8
_PIECE = "frostline_piece_seconds"


class WhisperTask(AssembledTask[Example]):
    model: Whisper
    batcher: WhisperBatcher
    scorer: ErrorRates
    prefix: FrozenPrefix
    _loops = 0

    def __init__(self, config: AsrConfig, inherited: Inherited | None, splits: Collection[str]) -> None:
        if config.tokenizer != TokenizerConfig():
            raise InputError("Whisper keeps its own tokenizer. The tokenizer keys are for CTC models.")
        files = find_files(config.model.name, inherited)
        self.config = config
        self._given_text = text = WhisperFiles(files, config.model.name)
        self._known_language = _known_language(config, inherited, splits, text)
        self.corpus = load_clips(config.data, splits, Limits(text.max_seconds, text.encode))
        self.scorer = scorer_for(self.corpus)
        self.metric = self.scorer.metric
        train = self.corpus.splits.get("train", [])
        transcripts = [text.encode(example.text) for example in train]
        self._rows = {token for tokens in transcripts for token in tokens}
        self.text = text = text if _continues_on_its_text(config, inherited) else text.taught(transcripts)
        _record_marks(text, config, train, inherited)
        self.max_seconds = text.max_seconds
        self.piece_seconds: float = text.generation.get(_PIECE, pauses.MOST)
        self.has_marks = text.first_mark is not None and _PIECE not in text.generation
        self.model = model = Whisper(stock_model(text.config, config.model.dropout))
        self.layers = [*model.model.encoder.layers, *model.model.decoder.layers]
        window = Window(config.model.window, text.max_seconds, model.config.num_mel_bins)
        joiner = Joiner(self.corpus, text) if config.model.long_audio else None
        self.batcher = WhisperBatcher(
            config.data, self.corpus, view=window, text=text, full_share=config.model.full_share, joiner=joiner
        )
        self._given_window = inherited.config["model"]["window"] if inherited else "full"
        self.prefix = FrozenPrefix(
            config.cache,
            [model.model.encoder],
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

    def under(self, config: AsrConfig, trained: bool = True) -> Self:
        other = copy.copy(self)
        other.config = config
        other.language = self.language
        other.batcher = self._batcher_at(config.model.window)
        other.text = self.text if trained else self._given_text
        return other

    def attach(self, optimizer: Optimizer) -> None:
        if self.config.model.embedding_rows == "corpus":
            limit_rows(self.model, self._rows, optimizer)

    def loss(self, batch: WhisperBatch) -> tuple[Tensor, int]:
        sequences = [(self._prompt(lesson), lesson.tokens) for lesson in batch.lessons]
        rows = [[*prompt, *tokens[:-1]] for prompt, tokens in sequences]
        width = max(map(len, rows))
        inputs = [row + [self.text.end] * (width - len(row)) for row in rows]
        places = [
            row * width + len(prompt) - 1 + place
            for row, (prompt, tokens) in enumerate(sequences)
            for place in range(len(tokens))
        ]
        labels = [token for _, tokens in sequences for token in tokens]
        logits = self.model(self.heard(batch), self._sent(inputs), self._sent(places))
        summed = functional.cross_entropy(logits.float(), self._sent(labels), reduction="sum")
        if batch.joined is None:
            return summed, len(labels)
        of_joined, count = self.loss(batch.joined)
        return summed + of_joined, len(labels) + count

    def predict(self, batch: WhisperBatch) -> list[str]:
        decode = self.config.decode
        found = Search(self.model, self.text, self.language[0], decode.beams, decode.cut_loops)(self.heard(batch))
        self._loops += sum(hypothesis.loops for hypothesis in found)
        return [self.text.decode(hypothesis.tokens) for hypothesis in found]

    def score(self, batch: Batch[Example]) -> tuple[Mapping[str, float], list[Prediction]]:
        self._loops = 0
        totals, predictions = super().score(batch)
        return {**totals, "loops": self._loops}, predictions

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        if loops := totals.get("loops"):
            fate = "were cut" if self.config.decode.cut_loops else "count in full, as transformers writes them"
            log.warning("%d hypotheses repeat without end, and %s.", loops, fate)
        return super().scores(totals)

    def heard(self, batch: WhisperBatch) -> Heard:
        merged = self.text.frames if batch.window.kind == "merged" else None

        def encode_alone(features: Tensor) -> Tensor:
            return self.model.encode(Heard(features[None], [len(features)], merged=merged)).values[0]

        stored = self.prefix.outputs(batch.inputs, encode_alone)
        values, lengths = stored or batch.inputs.padded(self.device)
        return Heard(values, lengths, is_encoded=stored is not None, merged=merged)

    def knows_language(self) -> bool:
        return bool(self.language[0])

    def transcribe(self, clips: Sequence[Clip], language: str = "") -> tuple[list[str], str | None]:
        spoken = [clip for clip in clips if may_hold_speech(read(clip))]
        language = language or self._language_of(spoken)

        def predict(batch: WhisperBatch) -> list[str]:
            found = self._guarded(batch, language, marked=False)
            return ["" if hypothesis.means_silence() else self.text.decode(hypothesis.tokens) for hypothesis in found]

        texts = dict(zip(spoken, self.batcher.transcribe(spoken, predict), strict=True))
        return [texts.get(clip, "") for clip in clips], language or None

    def walk(self, recording: Clip) -> tuple[list[Segment], str | None]:
        language = self.language[0] or self._language_of(_spoken_windows(recording, self.max_seconds))

        def with_marks(window: Clip) -> Hypothesis:
            return self._guarded(self.batcher.load([Example("", "", window)], None, None), language, marked=True)[0]

        segments = walk(recording, self.text, with_marks, lambda pieces: self.transcribe(pieces, language)[0])
        return list(segments), language or None

    def pretrained_weights(self) -> Path | None:
        model = self.config.model
        return hub.fetch_weights(model.name) if model.pretrained and model.name != "smoke" else None

    def publish(self) -> Published:
        return publishing.whisper(self.text, self.language[0], self.model.config.num_mel_bins, self.config.decode.beams)

    def files(self) -> dict[str, bytes]:
        return self.text.to_files(self.language[0])

    def fingerprint(self, split: str) -> str:
        own = super().fingerprint(split)
        shaping = self.batcher.full_batches() if split == "train" else self.config.decode.beams - 1
        return digest_of(own, shaping)[:16] if shaping else own

    def scoring_key(self, split: str) -> object:
        manner = self.batcher.view.kind, self.config.decode, self.files()
        return digest_of(self.prefix.settings, self.batcher.content(split), manner)

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        return self.scorer.kinds(predictions) | super().details(predictions)

    def trial(self) -> tuple[str, str, str]:
        return "transcribe", "audio", self.corpus.splits["valid"][0].clip.path

    def describe(self) -> list[str]:
        mixed = f" ({count} batches an epoch in full)" if (count := self.batcher.full_batches()) else ""
        code, source = self.language
        language = f"{code} ({source})" if code else "detected in each file"
        model = f"Model: {self.config.model.name}, window {self.batcher.view.kind}{mixed}, language {language}"
        return [model, *self._describe_training(), *self.batcher.describe()]

    def _describe_training(self) -> list[str]:
        notes = []
        if windows := self.batcher.joined_windows():
            marks = "without marks, which the tokenizer lacks" if self.text.first_mark is None else "with marks"
            notes.append(f"{windows} joined windows an epoch, {marks}")
        if self._rows and self.config.model.embedding_rows == "corpus" and self.model.proj_out.weight.requires_grad:
            notes.append(
                f"only the corpus's {len(self._rows)} of the embedding's {self.model.config.vocab_size} rows train"
            )
        return [f"       {'; '.join(notes)}"] if notes else []

    def _prompt(self, lesson: Lesson) -> list[int]:
        context = [self.text.previous, *lesson.context] if lesson.context and self.text.previous else []
        return [*context, *self.text.prompt(self.language[0], lesson.marked)]

    def _guarded(self, batch: WhisperBatch, language: str, marked: bool) -> list[Hypothesis]:
        search = Search(self.model, self.text, language, self.config.decode.beams, cut_loops=True, marked=marked)
        found = search(self.heard(batch))
        for example, hypothesis in zip(batch.examples, found, strict=True):
            if hypothesis.loops:
                self._loops += 1
                where = f"{example.clip.path}, after {example.clip.start / example.clip.rate:.0f} s"
                log.warning("%s: cut a hypothesis that repeats without end (%d so far).", where, self._loops)
        return found

    def _language_of(self, clips: Sequence[Clip]) -> str:
        return self.language[0] or (self._detect_language(clips)[0] if clips else "")

    def _sent(self, values: Sequence[object]) -> Tensor:
        return send(torch.tensor(values), self.device)

    def _batcher_at(self, kind: str) -> WhisperBatcher:
        window = self.batcher.view
        # A run at the merged window scores the same clips at the full one twice: before and after.
        is_stored = kind == window.kind or (window.kind, kind) == ("merged", "full")
        return replace(self.batcher, view=replace(window, kind=kind, is_stored=is_stored))

    def _detect_language(self, clips: Sequence[Clip]) -> tuple[str, float]:
        sample = clips[:: max(len(clips) // _CLIPS_FOR_LANGUAGE, 1)][:_CLIPS_FOR_LANGUAGE]
        languages = self.text.languages()
        batch = self._batcher_at(self._given_window).load([Example("", "", clip) for clip in sample], None, None)
        with torch.no_grad(), modes_restored(self.model):
            self.model.eval()
            logits = Decoding(self.model, self.heard(batch)).advance([[self.text.start]] * len(sample))[:, 0]
        chance, place = logits[:, list(languages.values())].softmax(-1).mean(0).max(0)
        code = list(languages)[int(place)]
        if chance < 0.5:
            log.warning("The language may not be %r. Set it with data.language=CODE.", code)
        return code, float(chance)


def _record_marks(text: WhisperFiles, config: AsrConfig, train: Sequence[Example], inherited: Inherited | None) -> None:
    """Tuned without marks, Whisper loses them, and stops early on clips longer than its own. Its files say so."""
    if config.model.long_audio and text.first_mark is not None and train:
        text.generation.pop(_PIECE, None)
    elif train:
        usual = sorted(example.clip.seconds for example in train)[len(train) * 95 // 100]
        text.generation[_PIECE] = round(min(max(usual, pauses.LEAST), pauses.MOST), 1)
    elif inherited and not inherited.config["model"].get("long_audio"):
        text.generation.setdefault(_PIECE, pauses.MOST)


def _continues_on_its_text(config: AsrConfig, inherited: Inherited | None) -> bool:
    """Such a run keeps the forbidden tokens that it was stored with."""
    if inherited is None or not inherited.continued:
        return False
    stored = inherited.config["data"]
    return (stored["train"], stored.get("keep_empty", False)) == (config.data.train, config.data.keep_empty)


def _spoken_windows(recording: Clip, seconds: float) -> list[Clip]:
    size = int(seconds * recording.rate)
    end = recording.start + recording.frames
    windows = (
        replace(recording, start=start, frames=min(size, end - start)) for start in range(recording.start, end, size)
    )
    return [window for window in windows if may_hold_speech(read(window))]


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
