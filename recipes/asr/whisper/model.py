"""Whisper's fast path: its loss, its predictions and its files. assumptions.py says which folders it takes."""

import copy
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
from ....core.training.evaluation import inference
from ....core.training.precision import Precision
from ....core.training.ranks import current_shard, gather
from ...common.data.corpus import Corpus
from ...common.models.base import Loader, Model, Published
from ...common.models.devices import send
from ...common.models.prefix import FrozenPrefix, code_digest
from ...common.models.source import Source
from ...common.models.stand_ins import standing_in
from ...common.run import starting_weights
from ..audio import Clip, pauses
from ..formats.manifest import Example, Limits
from ..schema import TRAINED_LANGUAGES, AsrConfig
from ..scoring import has_own_casing
from ..transcripts import Segment
from . import fitting, languages, publishing
from .assumptions import check_folder
from .batches import WhisperBatch, WhisperBatcher
from .concatenation import Concatenator, DecoderTarget
from .embedding_rows import limit_embedding_rows
from .files import TOKENIZER, WhisperFiles, extractor_settings, find_files, transformers_model
from .merging import Merging
from .modules import EncoderInput, Whisper
from .restyling import Restyler, starts_trained
from .search import Search
from .teacher import Teacher
from .timestamps import PIECE, record_timestamps
from .transcribing import Transcribing
from .window import Window

_CLIPS_FOR_LANGUAGE = 8
#: A detected language with a lower probability is in doubt.
_SURE = 0.5
#: A model whose best language is less than so many times as likely as a blind guess knows none.
_BETTER_THAN_BLIND = 3
#: Where a clip's cross-attention keys and values take more bytes than this, a CPU scores only so many clips at once.
_BULKY_CLIP = 50e6
_BULKY_BATCH = 4


class WhisperModel(Model[Example]):
    module: Whisper
    batcher: WhisperBatcher
    prefix: FrozenPrefix

    def __init__(self, config: AsrConfig, source: Source, corpus: Corpus[Example]) -> None:
        inherited = source.run
        files = find_files(config.model.name, inherited)
        self.config = config
        self._inherited = inherited
        self._starts_trained = starts_trained(config, inherited)  # now, since retention may remove that checkpoint
        self.problems: dict[str, list[str]] = defaultdict(list)
        self._given_text = text = WhisperFiles(files, config.model.name)
        if not source.is_stored and source.name != "smoke":
            check_folder(text, extractor_settings(source.name), config.decode.beams or text.beams)
        self._known_language = languages.known_language(config, inherited, corpus.splits, text)
        self.corpus = corpus
        self.max_seconds = text.max_seconds
        self._restyler = Restyler(config, self.corpus, inherited)
        stored_fit = source.read(fitting.FILE) if inherited and inherited.continued and source.is_stored else None
        self._fit = fitting.Fit.from_json(stored_fit) if stored_fit else None
        self._set_transcripts({})
        text = self.text
        self.piece_seconds: float = text.generation.get(PIECE, pauses.MOST)
        self.has_timestamps = text.first_timestamp is not None and PIECE not in text.generation
        with standing_in(config, source):
            original = transformers_model(text.config, config.model.dropout, config.model.layerdrop)
        self.module = model = Whisper(original)
        if model.config.encoder_layerdrop or model.config.decoder_layerdrop:
            self.why_unshardable = "this model drops layers at random. Pass model.layerdrop=0."
        self.layers = [*model.model.encoder.layers, *model.model.decoder.layers]
        self.prefix = FrozenPrefix(
            config.cache,
            model.model.encoder,
            model.model.encoder.stages("data.augment" if config.data.augment and "train" in corpus.splits else None),
            (code_digest("asr"), model.config.encoder_attention_heads, model.config.activation_function),
        )
        self.prefix.needed = self._training_bytes
        own = files[TOKENIZER]
        theirs = inherited.checkpoint.read(TOKENIZER) if inherited else own
        fits = own == theirs or vocabulary(json.loads(own)) == vocabulary(json.loads(theirs))
        self.mismatched_layers = [] if fits else ["embeddings"]

    @staticmethod
    def limits(config: AsrConfig, source: Source) -> Limits:
        text = WhisperFiles(find_files(source.name, source.run), source.name)
        if config.data.language:  # its error names the nearest language, which that of a row cannot
            text.language_code(config.data.language)
        return Limits(text.max_seconds, text.check_length, language=languages.code_of_rows(text))

    @cached_property
    def language(self) -> tuple[str, str]:
        """For examples that name none: the code and where it comes from. The loaded weights may have to tell."""
        unnamed = ([e.clip for e in examples if not e.language] for examples in self.corpus.splits.values())
        clips = next(filter(None, unnamed), None)
        if self._known_language[0] or not clips:
            return self._known_language
        trained = {example.language for example in self.corpus.splits.get("train", ())}
        trained = trained or set(self.text.generation.get(TRAINED_LANGUAGES, [""]))
        if "" not in trained:  # among several, each clip's is detected
            return ("", "") if len(trained) > 1 else (trained.pop(), "that of the training rows")
        code, prob = self.detect_language(clips)
        if self.is_in_doubt(prob):  # short clips tell little
            code, prob = self.detect_language(sorted(clips, key=lambda clip: clip.seconds)[-_CLIPS_FOR_LANGUAGE:])
        if not self.is_in_doubt(prob):
            return code, f"detected, {prob:.0%} sure"
        if "train" not in self.corpus.splits:
            return "", ""
        raise InputError(
            f"The model cannot tell the language of the training clips: its best guess is {code!r}, {prob:.0%} sure. "
            f"Name it, as in data.language={code}, or give each row its own in a column named language."
        )

    @cached_property
    def trained_languages(self) -> list[str]:
        """Empty for a model that takes any."""
        if train := self.corpus.splits.get("train"):
            return sorted({example.language or self.language[0] for example in train})
        return list(self.text.generation.get(TRAINED_LANGUAGES, filter(None, self.language[:1])))

    @property
    def beams(self) -> int:
        return self.config.decode.beams or self.text.beams

    @property
    def only_language(self) -> str:
        return self.trained_languages[0] if len(self.trained_languages) == 1 else ""

    def fields(self, example: Example) -> dict[str, str]:
        """Scoring must know a detected language too, if that has its own rules of case."""
        return {"language": self.language[0]} if has_own_casing(self.language[0]) else {}

    def with_config(self, config: AsrConfig, trained: bool = True) -> Self:
        other = copy.copy(self)
        other.config = config
        other.language = self.language
        other.batcher = self._batcher_at(config.model.window)
        other.text = self.text if trained else self._given_text
        return other

    def start_training(self, optimizer: Optimizer) -> None:
        self.fit_window()
        if self._restyler.faults:
            self._set_transcripts(self._restyler.restyle(self._teacher, self._given_text, self._language_of_example))
        if self.config.model.embedding_rows == "corpus":
            limit_embedding_rows(self.module, self._trained_tokens, optimizer, self._is_sharded())

    def fit_window(self, examples: Sequence[Example] = ()) -> None:
        """Once the weights are loaded: fit the merged window to them, on these clips or else on the corpus's.

        Those of ``valid`` come first, since the starting model is scored on them at the full window anyway.
        """
        if self._fit or self.config.model.window == "full" or not self._starts_trained:
            return
        sources = [examples, *(self.corpus.splits.get(split, ()) for split in ("valid", "train", "test"))]
        if not (sample := next(filter(None, (fitting.sample_of(own, self.text.frames) for own in sources)), None)):
            return
        sample = [replace(example, text="", language=self._language_of_example(example)) for example in sample]

        def encode(example: Example, merging: Merging | None) -> EncoderInput:
            batcher = replace(self.batcher, view=replace(self.batcher.view, merging=merging))
            return self.module.encode(self.encoder_input(batcher.load([example], None, None)))

        with inference(self.module, self.config.trainer.precision):
            self._fit = fitting.fit_merging(self.module, self._given_text, sample, encode)
        self.batcher = replace(self.batcher, view=self._window(self.config.model.window))

    def loaders(self, corpus: Corpus[Example], split: str, size: int, seed: str | None) -> list[Loader]:
        batcher = self.batcher
        scores_in_full = split != "train" and batcher.view.merging is None and self.device.type == "cpu"
        if scores_in_full and self._bytes(2 * self.module.config.decoder_layers * self.text.frames) > _BULKY_CLIP:
            batcher = replace(batcher, data=replace(batcher.data, batch_size=min(size, _BULKY_BATCH)))
        return batcher.plan(split, seed)

    def largest_batch(self, corpus: Corpus[Example], size: int) -> WhisperBatch:
        batch = super().largest_batch(corpus, size)
        assert isinstance(batch, WhisperBatch)
        return replace(batch, long_window=self.batcher.long_window("trial", 0) if self.batcher.concatenator else None)

    def loss(self, batch: WhisperBatch) -> tuple[Tensor, int]:
        summed, count = self._loss(batch)
        anyone_has_window = self._is_sharded() and any(gather(batch.long_window is not None))
        if batch.long_window is not None:
            of_window, more = self._loss(batch.long_window)
            return summed + of_window, count + more
        # The ranks of a sharded model must run its layers equally often.
        return (summed + 0 * self._loss(batch)[0] if anyone_has_window else summed), count

    def _loss(self, batch: WhisperBatch) -> tuple[Tensor, int]:
        sequences = [self._sequence(target) for target in batch.targets]
        width = max(len(tokens) for tokens, _ in sequences) - 1
        inputs = [tokens[:-1] + [self.text.end] * (width + 1 - len(tokens)) for tokens, _ in sequences]
        indices = [row * width + index - 1 for row, (_, own) in enumerate(sequences) for index in own]
        labels = [tokens[index] for tokens, own in sequences for index in own]
        logits = self.module(self.encoder_input(batch), self._to_device(inputs), self._to_device(indices))
        return functional.cross_entropy(logits.float(), self._to_device(labels), reduction="sum"), len(labels)

    def predict(self, batch: WhisperBatch) -> list[str]:
        encoder_input = self.module.encode(self.encoder_input(batch))
        named = [self._language_of_example(example) for example in batch.examples]
        codes = languages.or_likeliest(named, self.module, self.text, encoder_input)
        found = Search(self.module, self.text, codes[0], self.beams, self.config.decode.cut_loops)(encoder_input, codes)
        return [self.text.decode(hypothesis.tokens) for hypothesis in found]

    def encoder_input(self, batch: WhisperBatch) -> EncoderInput:
        merging = batch.window.merging
        whole = len(self.prefix.stages)

        def run(features: Tensor, lengths: list[int], cut: int) -> tuple[Tensor, Sequence[int]]:
            states = self.module.model.encoder(
                EncoderInput(features, lengths, merging=merging), None if cut == whole else cut
            )
            return states.values, states.lengths

        front = self.prefix.front(batch.inputs, run)
        return EncoderInput(front.values, front.lengths, front.cut == whole, merging, front.cut)

    def detect_language(self, clips: Sequence[Clip]) -> tuple[str, float]:
        sample = clips[:: max(len(clips) // _CLIPS_FOR_LANGUAGE, 1)][:_CLIPS_FOR_LANGUAGE]
        batch = self._batcher_at("full").load([Example("", "", clip) for clip in sample], None, None)
        with inference(self.module, self.config.trainer.precision):
            known, probs = languages.probs(self.module, self.text, self.encoder_input(batch))
        prob, index = probs.mean(0).max(0)
        return known[int(index)], float(prob)

    def is_in_doubt(self, prob: float) -> bool:
        """Never for a model that knows no languages, as with random weights: any one serves it alike."""
        is_random = "train" in self.corpus.splits and not self._starts_trained
        return not is_random and _BETTER_THAN_BLIND / len(self.text.languages()) < prob < _SURE

    def knows_language(self) -> bool:
        return bool(self.language[0])

    def transcribe(self, clips: Sequence[Clip]) -> tuple[list[str], str | None]:
        return Transcribing(self).clips(clips)

    def decode_long_form(self, recording: Clip) -> tuple[list[Segment], str | None]:
        return Transcribing(self).recording(recording)

    def pretrained_weights(self) -> Path | None:
        model = self.config.model
        return Source(model.name, self._inherited).weights() if model.pretrained and model.name != "smoke" else None

    def publish(self) -> Published:
        return publishing.whisper(self.text, self.only_language, self.module.config.num_mel_bins, self.beams)

    def files(self) -> dict[str, bytes]:
        return self._model_files() | self._restyler.files() | ({fitting.FILE: self._fit.to_json()} if self._fit else {})

    def _model_files(self) -> dict[str, bytes]:
        has_own = any(example.language for example in self.corpus.splits.get("train", ()))
        if "train" not in self.corpus.splits:
            return self.text.to_files(self.only_language)
        return self.text.to_files(self.only_language, self.trained_languages if has_own else ())

    def hashed_settings(self, split: str) -> tuple[object, ...]:
        more_beams = self.beams - 1
        return (more_beams,) if more_beams and split != "train" else ()

    def describe(self) -> list[str]:
        code, source = self.language
        self.fit_window()
        language = f"{code} ({source})" if code else "detected in each file"
        if named := sorted({e.language for examples in self.corpus.splits.values() for e in examples} - {""}):
            language = f"{', '.join(named)} by row" + (f", else {language}" if code else "")
        model = f"Model: {self.config.model.name}, window {self.config.model.window}, language {language}"
        fit = [f"       {self._fit.describe()}"] if self._fit and self.config.model.window == "merged" else []
        return [model, *fit, *self._describe_training(), *self._restyler.describe()]

    def _describe_training(self) -> list[str]:
        notes = []
        if windows := self.batcher.long_windows():
            kind = "without" if self.text.first_timestamp is None else "with"
            notes.append(f"{windows} windows of concatenated clips an epoch, {kind} timestamp tokens")
        if (
            self._trained_tokens
            and self.config.model.embedding_rows == "corpus"
            and self.module.proj_out.weight.requires_grad
        ):
            is_pending = self._restyler.faults and self.config.dry_run
            rows = f"{len(self._trained_tokens)} (before restyling)" if is_pending else str(len(self._trained_tokens))
            notes.append(f"only the corpus's {rows} of the embedding's {self.module.config.vocab_size} rows train")
        return [f"       {'; '.join(notes)}"] if notes else []

    def _set_transcripts(self, restyled: Mapping[Example, Example | None]) -> None:
        """Set all that depends on the training text. Only the batcher's corpus has the restyled examples."""
        config = self.config
        train = self.corpus.splits.get("train", [])
        left_out = frozenset(example for example, styled in restyled.items() if styled is None)
        styled = [restyled.get(example) or example for example in train]
        transcripts = self._given_text.encode_words([e.text for e in styled if not (left_out and e in left_out)])
        self._trained_tokens = {token for tokens in transcripts for token in tokens}
        self.text = text = self._given_text.allowing(transcripts)
        record_timestamps(text, config, train, self._inherited)
        corpus = replace(self.corpus, splits=self.corpus.splits | {"train": styled}) if restyled else self.corpus
        window = self._window(config.model.window)
        concatenator = Concatenator(corpus, text, left_out) if config.model.long_audio else None
        self.batcher = WhisperBatcher(config.data, corpus, view=window, text=text, concatenator=concatenator)

    def _teacher(self) -> Teacher:
        """On a resume the starting model is loaded beside the tuned one."""
        starting = self
        if self._inherited and self._inherited.continued:
            starting = WhisperModel(self.config, Source(self.config.model.name, self._inherited), Corpus())
            try:
                starting_weights.reload(starting, self._inherited.checkpoint, "Restyling further transcripts")
            except InputError as error:
                raise InputError(f"{error}\nOr teach all text as it is written, with data.restyle=false.") from None
            encoder_trains = any(parameter.requires_grad for parameter in self.module.model.encoder.parameters())
            starting.module.requires_grad_(encoder_trains).to(self.device)  # a frozen one fills the cache for training
        return Teacher(
            self.config, starting.module, self._given_text, starting.batcher, starting.prefix, starting.encoder_input
        )

    def _language_of_example(self, example: Example) -> str:
        return example.language or self.language[0]

    def _sequence(self, target: DecoderTarget) -> tuple[list[int], list[int]]:
        """All its tokens, and the indices of those with a loss. Among several languages, the clip's is one."""
        context = [self.text.previous, *target.context] if target.context and self.text.previous else []
        prompt = [*context, *self.text.prompt(target.language or self.language[0], target.with_timestamps)]
        of_language = [len(context) + 1] if self.trained_languages[1:] else []
        return [*prompt, *target.tokens], [*of_language, *range(len(prompt), len(prompt) + len(target.tokens))]

    def _is_sharded(self) -> bool:
        return bool(self.config.trainer.shard and current_shard().size > 1)

    def _to_device(self, values: Sequence[object]) -> Tensor:
        return send(torch.tensor(values), self.device)

    def _window(self, kind: str) -> Window:
        """Trained weights hear the full window until a merging is fitted to them. To random ones any will do."""
        unfitted = None if self._starts_trained else Merging(self.text.frames)
        merging = self._fit.merging if self._fit else unfitted
        return Window(merging if kind == "merged" else None, self.text.max_seconds, self.text.mels)

    def _batcher_at(self, kind: str) -> WhisperBatcher:
        """A merged run scores its held-out clips twice at the full window. They get only room that training leaves."""
        held_out = sum(len(self.corpus.splits.get(split, ())) for split in ("valid", "test"))
        is_stored = kind == self.batcher.view.kind or self.prefix.has_room_for(self._bytes(held_out * self.text.frames))
        return replace(self.batcher, view=replace(self._window(kind), is_stored=is_stored))

    def _training_bytes(self) -> int:
        """What the training clips take in the encoder cache."""
        train = self.corpus.splits.get("train", ())
        return self._bytes(sum(self.batcher.view.positions(example.clip.seconds) for example in train))

    def _bytes(self, positions: int) -> int:
        is_fp32 = Precision(self.module, self.config.trainer.precision).name == "fp32"
        return positions * int(self.module.config.d_model) * (4 if is_fp32 else 2)
