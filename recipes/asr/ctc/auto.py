"""Any model of transformers' AutoModelForCTC."""

import copy
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....core.errors import InputError
from ....core.storage import store
from ...common.data.corpus import Corpus
from ...common.models import peft
from ...common.models.auto import AutoModel, with_output
from ...common.models.base import Batch, Published
from ...common.models.devices import own_randomness, real_places
from ...common.models.prefix import Stage, augmented_by
from ...common.models.source import CONFIG, Source
from ...common.text.vocabulary import earlier_tokenizer
from ..audio import RATE, Samples
from ..audio.features import spec_augment
from ..formats.manifest import Example
from ..padding import MaskedEncoder, Padded, noise
from ..publishing import PREPROCESSOR
from ..schema import AsrConfig
from . import publishing
from .labels import Labels, published_labels
from .model import CtcModel
from .publishing import MIN_SAMPLES


class AutoCtcModel(CtcModel, AutoModel[Example]):
    """A clip's features, and the encoder's output, have one more column: the attention mask.

    Some feature extractors pad even a single clip, and this way the mask goes through the cache too.
    """

    config: AsrConfig

    def __init__(self, config: AsrConfig, source: Source, corpus: Corpus[Example]) -> None:
        from transformers import AutoConfig, AutoModelForCTC

        self._settings = settings = source.load(AutoConfig)
        if hasattr(type(settings), "blank_token_id"):
            fault = f"model.name: {source.name} has a blank_token_id of its own."
            raise InputError(f"{fault} Frostline trains only the CTC models whose blank is their padding token.")
        init = store.expanded(config.init) if config.init else None
        loads_published = config.model.pretrained and not source.run and (init is None or peft.is_adapter(init))
        has_head = all(name.endswith("ForCTC") for name in settings.architectures or [])
        old = _starting_labels(config, source, settings, has_head)
        CtcModel.__init__(self, config, source, corpus, old)
        if loads_published and not has_head:
            self.new_layers = ["head"]
        elif loads_published and old is None and config.tokenizer.path is None:
            self.mismatched_layers = ["head"]
        head = {"vocab_size": self.labels.size, "pad_token_id": self.labels.blank}
        settings.update(head)
        AutoModel.__init__(self, AutoModelForCTC, config, source, head | _training_settings(config, settings))
        settings.architectures = [type(self.module).__name__]

        self._extractor = _feature_extractor(source, settings)
        self._is_raw = self.module.main_input_name == "input_values"
        self._augments_features = not hasattr(settings, "apply_spec_augment")
        if self.augmented and self._is_raw and self._augments_features:
            raise InputError(f"data.augment: {source.name} takes raw audio, and has no masking. Leave it out.")
        self._frames_for = cache(self._count_frames)
        # Fine-tuned files leave out this vector, which only masking uses.
        self.unused_tensors = [f"{self.module.parts['encoder']}.masked_spec_embed"]
        if getattr(self.encoder.config, "layerdrop", 0):
            self.why_unshardable = "this model drops layers at random. Pass model.layerdrop=0."

        self._convolutions = MaskedEncoder(
            self.encoder,
            self._run_feature_encoder,
            lambda wave: self._feature_encoder(wave[..., 0])[0].T,
            lambda: noise(self.features, self.device),
        )
        self._blocks = MaskedEncoder(
            self.encoder,
            self._run_encoder,
            lambda clip: self._run_encoder(clip, [clip.shape[1]])[0][0],
            lambda: self._convolved(*noise(self.features, self.device)),
        )

        # Dropout, masks and layer drop act between all later layers, so there is no cut among those.
        stages = [Stage("the encoder", [self.encoder], augmented_by(self.augmented))]
        self._feature_encoder: Any = getattr(self.encoder, "feature_extractor", None)
        if self._feature_encoder is not None:
            self.module.parts["feature_encoder"] = f"{self.module.parts['encoder']}.feature_extractor"
            stages.insert(0, Stage("the feature encoder", [self._feature_encoder]))
            # Left on, this asks for the gradient of the waveform, and so for a backward pass through what is frozen.
            self._feature_encoder._requires_grad = False
        nested = settings.encoder_config.to_json_string() if hasattr(settings, "encoder_config") else None
        self.connect(self.encoder, stages, (self.shaping(), nested, self._extractor.to_json_string()))

    def features(self, samples: Samples, augment_seed: str | None) -> Tensor:
        lacking = max(MIN_SAMPLES - len(samples), 0)
        late = lacking if self._is_raw and len(samples) else 0  # raw audio is normalised first
        options = {"sampling_rate": RATE, "return_attention_mask": True, "return_tensors": "pt"}
        with torch.autocast("cpu", enabled=False):
            inputs = self._extractor(np.pad(samples, (0, lacking - late)), **options)
        values = inputs[self.module.main_input_name][0].float()
        mask = inputs["attention_mask"][0]
        if self._is_raw:
            values = functional.pad(values, (0, late))[:, None]
            mask = functional.pad(mask, (0, late), value=1)
        elif augment_seed is not None and self._augments_features:
            values = spec_augment(values, len(samples) / RATE, augment_seed)
        return _with_mask(values, mask)

    def has_frames(self, samples: int, frames: int) -> bool:
        """Counting takes a run of the feature extractor, so the clip's whole seconds are tried first."""
        return frames <= self._frames_for(samples - samples % RATE) or frames <= self._frames_for(samples)

    def logits(self, batch: Batch[Example], decoding: bool = False) -> tuple[Tensor, list[int]]:
        from transformers.modeling_outputs import BaseModelOutput

        front = self.prefix.front(batch.inputs, self._encode)
        states, lengths = self._encode(front.values, front.lengths, None, front.cut)
        output = BaseModelOutput(last_hidden_state=states[..., :-1].contiguous())
        logits = with_output(self.module, self.module.parts["encoder"], output)(states).logits
        # Without a generate method, transformers decodes the feature extractor's padding too.
        if decoding and not self.module.can_generate():
            return logits, lengths
        return logits, states[..., -1].count_nonzero(1).tolist()

    def files(self) -> dict[str, bytes]:
        """The config is the published one, without this run's dropout and masking."""
        own = {CONFIG: self._settings, PREPROCESSOR: self._extractor}
        return {name: part.to_json_string().encode() for name, part in own.items()} | super().files()

    def publish(self) -> Published:
        return publishing.publish(self._settings, self._extractor, self.labels)

    def _encode(self, values: Tensor, lengths: list[int], cut: int | None, passed: int = 0) -> Padded:
        """From the states after ``passed`` stages of the encoder to those after ``cut``."""
        if passed == len(self.prefix.stages):
            return values, lengths
        if not passed:
            values, lengths = self._convolved(values, lengths)
        if cut and cut < len(self.prefix.stages):
            return values, lengths
        # Sharded layers must be called equally often on all ranks.
        if self.encoder.training or (self.config.trainer.shard and torch.is_grad_enabled()):
            return self._run_encoder(values, lengths)
        # Scores and the cache's entries must not depend on the batch.
        with own_randomness(values.device):
            return self._blocks(values, lengths)

    def _convolved(self, values: Tensor, lengths: list[int]) -> Padded:
        return (values, lengths) if self._feature_encoder is None else self._convolutions(values, lengths)

    def _run_feature_encoder(self, waves: Tensor, lengths: list[int]) -> Padded:
        for kernel, stride in zip(self._settings.conv_kernel, self._settings.conv_stride, strict=True):
            lengths = [(length - kernel) // stride + 1 for length in lengths]
        return self._feature_encoder(waves[..., 0]).mT, lengths

    def _run_encoder(self, values: Tensor, lengths: list[int]) -> Padded:
        if self._feature_encoder is None:
            encoder = self.encoder
            mask = values[..., -1].long()
            inputs = values[..., 0] if self._is_raw else values[..., :-1]
        else:  # it has run already, and the encoder needs only the mask of the waveform
            encoder = with_output(self.encoder, "feature_extractor", values.mT)
            inputs = mask = real_places(self._sizes(lengths), values.device).long()
        states = encoder(inputs, attention_mask=mask).last_hidden_state
        frames = self._output_lengths(mask.sum(1))
        is_real = torch.arange(states.shape[1], device=states.device) < frames[:, None]
        return _with_mask(states, is_real), self._output_lengths(torch.tensor(self._sizes(lengths))).tolist()

    def _sizes(self, lengths: list[int]) -> list[int]:
        """The lengths of the model's input. After a feature encoder: the fewest samples that give so many frames."""
        if self._feature_encoder is not None:
            for kernel, stride in zip(self._settings.conv_kernel[::-1], self._settings.conv_stride[::-1], strict=True):
                lengths = [(length - 1) * stride + kernel for length in lengths]
        return lengths

    def _output_lengths(self, sizes: Tensor) -> Tensor:
        """transformers has two names for this method, and no public one."""
        method = getattr(self.module, "_get_feat_extract_output_lengths", None)
        lengths: Tensor = (method or self.encoder._get_subsampling_output_length)(sizes)
        return lengths

    def _count_frames(self, samples: int) -> int:
        mask = self.features(np.zeros(samples, np.float32), None)[:, -1]
        return int(self._output_lengths(mask.count_nonzero()))


def _starting_labels(config: AsrConfig, source: Source, settings: Any, has_head: bool) -> Labels | None:
    """Those of our run, else of the folder that init= names, else of the published head."""
    if tokenizer := earlier_tokenizer(config, source.run, None):
        own = json.loads(source.run.checkpoint.read(CONFIG)) if source.run else {}
        return Labels(
            tokenizer, own.get("pad_token_id", settings.pad_token_id), own.get("vocab_size", settings.vocab_size)
        )
    labels = published_labels(Source(config.init)) if config.init and Path(config.init).is_dir() else None
    return labels or (published_labels(source) if has_head else None)


def _training_settings(config: AsrConfig, settings: Any) -> dict[str, Any]:
    """The changes to the model's config. Some models keep the encoder's part in a config of its own."""
    encoder = copy.deepcopy(getattr(settings, "encoder_config", settings))
    changes: dict[str, Any] = {}
    if hasattr(encoder, "apply_spec_augment"):
        changes = {"apply_spec_augment": config.data.augment, "mask_time_min_masks": 0}
    for key, names in {"dropout": ["hidden_dropout", "dropout"], "layerdrop": ["layerdrop"]}.items():
        value = getattr(config.model, key)
        name = next((name for name in names if hasattr(encoder, name)), None)
        if name and value is not None:
            changes[name] = value
        elif value:
            raise InputError(f"model.{key}: {config.model.name} has no such setting. Leave it out.")
    encoder.update(changes)
    return {"encoder_config": encoder} if hasattr(settings, "encoder_config") else changes


def _feature_extractor(source: Source, settings: Any) -> Any:
    """The folder's, or else its family's with the default settings."""
    from transformers import FEATURE_EXTRACTOR_MAPPING, AutoFeatureExtractor

    has_own = any(source.read(file) is not None for file in (PREPROCESSOR, "processor_config.json"))
    if has_own or type(settings) not in FEATURE_EXTRACTOR_MAPPING:
        extractor = source.load(AutoFeatureExtractor)
    else:
        extractor = FEATURE_EXTRACTOR_MAPPING[type(settings)]()
    if extractor.sampling_rate != RATE:
        raise InputError(f"model.name: {source.name} takes audio at {extractor.sampling_rate} Hz. Ours has {RATE}.")
    return extractor


def _with_mask(values: Tensor, mask: Tensor) -> Tensor:
    return torch.cat([values, mask[..., None].to(values.dtype)], -1)
