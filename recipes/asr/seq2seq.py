"""Any encoder-decoder that transformers' AutoModelForSpeechSeq2Seq builds, and that gives a loss for labels."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...core.errors import InputError
from ...core.freezing.lora import weights_prepared
from ...core.freezing.modes import modes_restored
from ..common.data.corpus import Corpus
from ..common.data.text_files import one_line
from ..common.models.auto import AutoModel
from ..common.models.base import Batch, Loader, Published
from ..common.models.devices import own_randomness, real_places, send
from ..common.models.prefix import FrozenPrefix, Stage, augmented_by, code_digest
from ..common.models.source import Source
from .audio import RATE, Clip, Samples, pauses
from .audio.features import spec_augment
from .batches import ClipBatcher, read_example
from .formats.manifest import Example, Limits
from .padding import MaskedEncoder, Padded, noise, padded
from .publishing import CARD, USAGE
from .schema import AsrConfig
from .scoring import has_own_casing
from .transcription import UNFINISHED, position_of

#: What these models are trained on. Longer recordings are transcribed in pieces.
MAX_SECONDS = 30
#: A shorter clip is padded with silence, since convolutions need some samples.
_MIN_SAMPLES = RATE // 10
#: An encoder that masks spans of its frames in training raises for a waveform shorter than one span.
_MIN_MASKED_SAMPLES = RATE // 4
_IGNORED_LABEL = -100
#: The names that decoders have for their number of positions, and the number for one that names none.
_POSITION_KEYS = ("max_target_positions", "max_text_positions", "max_position_embeddings")
_USUAL_POSITIONS = 448


@dataclass(frozen=True)
class Processor:
    """A model's feature extractor and tokenizer."""

    extractor: Any
    tokenizer: Any
    #: What has to be saved for them.
    parts: Sequence[Any]
    generation: Any
    positions: int
    key = "features"

    @classmethod
    def load(cls, source: Source) -> "Processor":
        from transformers import AutoConfig, AutoFeatureExtractor, AutoProcessor, AutoTokenizer, GenerationConfig

        settings = source.load(AutoConfig)
        if not settings.is_encoder_decoder:
            raise _unusable(source.name, "it is a language model that is prompted with audio, not an encoder-decoder")
        whole = source.load(AutoProcessor)
        if hasattr(whole, "feature_extractor") and hasattr(whole, "tokenizer"):
            extractor, tokenizer, parts = whole.feature_extractor, whole.tokenizer, [whole]
        else:
            extractor, tokenizer = parts = [source.load(AutoFeatureExtractor), source.load(AutoTokenizer)]
        stored = source.read("generation_config.json")
        generation = (
            GenerationConfig.from_dict(json.loads(stored)) if stored else GenerationConfig.from_model_config(settings)
        )
        if extractor.sampling_rate != RATE:
            raise _unusable(source.name, f"it takes audio at {extractor.sampling_rate} Hz, not {RATE}")
        has_prompt = hasattr(whole, "get_decoder_prompt_ids") or hasattr(whole, "apply_transcription_request")
        if has_prompt or getattr(tokenizer, "tgt_lang", None) or getattr(tokenizer, "lang_codes", None):
            raise _unusable(source.name, "its decoder needs a prompt or a language tag, which labels do not give")
        if generation.eos_token_id is None:
            raise _unusable(source.name, "its generation config has no eos_token_id, so it would never stop")
        decoder = getattr(settings, "decoder", settings)
        positions = next(filter(None, (getattr(decoder, key, None) for key in _POSITION_KEYS)), _USUAL_POSITIONS)
        generation.do_sample = False
        if not (generation.max_length or generation.max_new_tokens):  # transformers would stop at 20 tokens
            generation.max_length = positions
        return cls(extractor, tokenizer, parts, generation, positions)

    @property
    def end_tokens(self) -> list[int]:
        return list(map(int, np.atleast_1d(self.generation.eos_token_id)))

    def features(self, samples: Samples, augment_seed: str | None) -> Tensor:
        """(frames, width), or (samples,) for a model that takes the waveform."""
        features: Tensor = _extract(self.extractor, samples)[self.extractor.model_input_names[0]][0].float()
        return features if augment_seed is None else spec_augment(features, len(samples) / RATE, augment_seed)

    def labels(self, text: str) -> list[int]:
        """A transcript's tokens: with the end token, and without the start token, which the model adds itself."""
        tokens: list[int] = self.tokenizer(text_target=one_line(text), verbose=False).input_ids
        if tokens[:1] == [self.generation.decoder_start_token_id]:
            tokens = tokens[1:]
        if not tokens or tokens[-1] not in self.end_tokens:
            tokens.append(self.end_tokens[0])
        if len(tokens) > self.positions:
            raise InputError(
                f"the transcript has {len(tokens)} tokens, past the model's {self.positions}; split the clip"
            )
        return tokens


class Seq2SeqModel(AutoModel[Example]):
    """The decoder takes a batch. Many encoders normalise over their padding, and so take each clip alone."""

    max_seconds: float = MAX_SECONDS
    piece_seconds = pauses.MOST
    has_timestamps = False
    why_unshardable = "its encoder may take one clip at a time, so ranks would not call it equally often."
    config: AsrConfig
    prefix: FrozenPrefix

    def __init__(self, config: AsrConfig, source: Source, corpus: Corpus[Example]) -> None:
        from transformers import AutoConfig, AutoModelForSpeechSeq2Seq

        if config.data.language is not None and not has_own_casing(config.data.language):
            raise InputError(f"data.language has no effect on {source.name}, which takes no language. Leave it out.")
        self.processor = processor = Processor.load(source)
        super().__init__(AutoModelForSpeechSeq2Seq, config, source, _dropouts(config, source.load(AutoConfig)))
        paths = {module: path for path, module in self.module.named_modules()}
        self.module.parts["head"] = paths[self.module.get_output_embeddings()]
        processor.generation.num_beams = config.decode.beams or processor.generation.num_beams or 1
        self.module.generation_config = processor.generation
        self.problems: dict[str, list[str]] = defaultdict(list)
        self.batcher = ClipBatcher(config.data, corpus, processor)
        self._masked = MaskedEncoder(
            self.encoder,
            self._encode_together,
            lambda clip: self.encoder(clip)[0][0],
            lambda: noise(processor.features, self.device),
        )
        train = corpus.splits.get("train", [])
        augments = bool(config.data.augment and train)
        if augments and processor.features(read_example(train[0]), None).ndim == 1:
            raise InputError(f"data.augment masks a spectrogram, and {source.name} takes the waveform. Leave it out.")
        stage = Stage("the encoder", [self.encoder], augmented_by("data.augment" if augments else None))
        settings = code_digest("asr"), self.encoder.config.to_json_string(), processor.extractor.to_json_string()
        self.prefix = FrozenPrefix(config.cache, self.encoder, [stage], settings)
        if source.run and not source.is_stored:
            earlier = Processor.load(Source(source.run.config["model"]["name"], source.run)).tokenizer
            self.mismatched_layers = [] if earlier.get_vocab() == processor.tokenizer.get_vocab() else ["embeddings"]
        self._check_vocabulary(train)
        self._check_loss()

    @staticmethod
    def limits(config: AsrConfig, source: Source) -> Limits:
        return Limits(MAX_SECONDS, Processor.load(source).labels)

    def loaders(self, corpus: Corpus[Example], split: str, size: int, seed: str | None) -> list[Loader]:
        return self.batcher.plan(split, seed)

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        return self._loss(self._encoded(batch), [self.processor.labels(example.text) for example in batch.examples])

    def predict(self, batch: Batch[Example]) -> list[str]:
        return _decode(self.processor.tokenizer, self._generate(batch))

    def knows_language(self) -> bool:
        return True

    def transcribe(self, clips: Sequence[Clip]) -> tuple[list[str], None]:
        def predict(batch: Batch[Example]) -> list[str]:
            tokens = self._generate(batch)
            for example, row in zip(batch.examples, tokens.tolist(), strict=True):
                if set(self.processor.end_tokens).isdisjoint(row[1:]):
                    self.problems[UNFINISHED].append(position_of(example.clip))
            return _decode(self.processor.tokenizer, tokens)

        return self.batcher.transcribe(clips, predict), None

    def describe(self) -> list[str]:
        return [f"Model: {self.config.model.name} ({self.config.model.family})"]

    def files(self) -> dict[str, bytes]:
        return self.saved_files(self.processor.generation, *self.processor.parts)

    def publish(self) -> Published:
        return Published(self.files(), CARD, USAGE, TransformersSeq2Seq)

    def hashed_settings(self, split: str) -> tuple[object, ...]:
        return () if split == "train" else (self.processor.generation.num_beams,)

    def _generate(self, batch: Batch[Example]) -> Any:
        inputs = self._encoded(batch)
        with weights_prepared(self.module.get_decoder(), self.module.get_output_embeddings()):
            return self.module.generate(**inputs)

    def _encode(self, features: Tensor, lengths: list[int], cut: int = 1) -> Padded:
        """From padded features to padded states and their lengths."""
        if self.encoder.training and features.ndim == 2 and hasattr(self.encoder.config, "mask_time_length"):
            lengths = [max(length, _MIN_MASKED_SAMPLES) for length in lengths]
            features = functional.pad(features, (0, max(lengths) - features.shape[1]))
        return self._masked(features, lengths)

    def _encode_together(self, features: Tensor, lengths: list[int]) -> Padded:
        """An encoder tells its output's lengths by a mask of its own, or by a private method."""
        output = self.encoder(features, attention_mask=real_places(lengths, features.device).long())
        if (mask := output.get("attention_mask")) is not None:
            return output[0], mask.sum(1).tolist()
        return output[0], self.encoder._get_feat_extract_output_lengths(torch.tensor(lengths)).tolist()

    def _encoded(self, batch: Batch[Example]) -> dict[str, Any]:
        front = self.prefix.front(batch.inputs, self._encode)
        states = (front.values, front.lengths) if front.cut else self._encode(front.values, front.lengths)
        return self._decoder_inputs(*states, [len(make()) for make in batch.inputs.makers])

    def _decoder_inputs(self, states: Tensor, lengths: list[int], feature_lengths: list[int]) -> dict[str, Any]:
        """Some models take the padding mask from their encoder's output, and others work it out from its input's."""
        from transformers.modeling_outputs import BaseModelOutput

        outputs = BaseModelOutput(last_hidden_state=states)
        outputs["attention_mask"] = real_places(lengths, self.device).long()
        return {"encoder_outputs": outputs, "attention_mask": real_places(feature_lengths, self.device).long()}

    def _loss(self, inputs: dict[str, Any], labels: Sequence[list[int]]) -> tuple[Tensor, int]:
        targets = pad_sequence([torch.tensor(row) for row in labels], batch_first=True, padding_value=_IGNORED_LABEL)
        targets = send(targets, self.device)
        logits = self.module(**inputs, labels=targets, use_cache=False).logits
        summed = functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten(), reduction="sum")
        return summed, sum(map(len, labels))

    def _check_vocabulary(self, train: Sequence[Example]) -> None:
        tokenizer = self.processor.tokenizer
        for example in train:
            if tokenizer.unk_token_id in set(self.processor.labels(example.text)) - {*self.processor.end_tokens}:
                raise InputError(
                    f"{example.source}: the tokenizer of {self.config.model.name} cannot spell {example.text!r:.80}. "
                    "Write the transcripts in its alphabet and case, or choose a model for this language."
                )

    @torch.no_grad()
    def _check_loss(self) -> None:
        """On two clips of noise, our loss for the batch must be the model's own for each clip alone."""
        processor = self.processor
        rng = np.random.default_rng(0)
        clips = [rng.uniform(-0.5, 0.5, length).astype(np.float32) for length in (12_345, 7_001)]
        labels = [processor.labels(text) for text in ("a b", "c")]
        with modes_restored(self.module), own_randomness(self.device):
            self.module.eval()
            try:
                theirs = sum(
                    self.module(**_extract(processor.extractor, clip), labels=torch.tensor([row])).loss * len(row)
                    for clip, row in zip(clips, labels, strict=True)
                )
                features, lengths = padded([processor.features(clip, None) for clip in clips])
                ours, _ = self._loss(self._decoder_inputs(*self._encode(features, lengths), lengths), labels)
            except Exception as error:  # what a model raises for inputs that it does not take has no common base
                reason = " ".join(str(error).split())[:200]
                raise _unusable(self.config.model.name, f"it gives no loss for audio and labels ({reason})") from None
        if not torch.isclose(ours, torch.as_tensor(theirs), rtol=1e-4):
            reason = "its loss is not the cross-entropy of its labels, or depends on the padding of a batch"
            raise _unusable(self.config.model.name, reason)


class TransformersSeq2Seq:
    """An export as transformers runs it, one clip at a time."""

    def __init__(self, folder: Path, model: Any) -> None:
        from transformers import AutoFeatureExtractor, AutoTokenizer

        self._extractor = AutoFeatureExtractor.from_pretrained(folder)
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = model

    def predict(self, examples: Sequence[Example]) -> Iterator[str]:
        for example in examples:
            inputs = _extract(self._extractor, read_example(example)).to(self._model.device)
            yield from _decode(self._tokenizer, self._model.generate(**inputs))


def _extract(extractor: Any, samples: Samples) -> Any:
    padded = np.pad(samples, (0, max(_MIN_SAMPLES - len(samples), 0)))
    return extractor(padded, sampling_rate=RATE, return_tensors="pt")


def _decode(tokenizer: Any, tokens: Tensor) -> list[str]:
    return [text.strip() for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)]


def _dropouts(config: AsrConfig, settings: Any) -> dict[str, float]:
    """model.dropout and model.layerdrop, under the names that the model's config has for them."""
    changes: dict[str, float] = {}
    for key, names in {"dropout": ["dropout"], "layerdrop": ["encoder_layerdrop", "decoder_layerdrop"]}.items():
        if (probability := getattr(config.model, key)) is not None:
            if not all(hasattr(settings, name) for name in names):
                raise InputError(f"model.{key}: the config of {config.model.name} has no {names[0]}. Leave it out.")
            changes |= dict.fromkeys(names, probability)
    return changes


def _unusable(name: str, reason: str) -> InputError:
    return InputError(f"model.name: Frostline cannot use {name}: {reason}. Choose another model.")
