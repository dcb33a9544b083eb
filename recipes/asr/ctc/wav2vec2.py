"""transformers' wav2vec2 with a CTC head."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, normalizers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ....core.errors import InputError
from ...common.config.saved import Inherited
from ...common.models import hub
from ...common.models.prefix import Stage, augmented_by, own_randomness, real_places
from ..audio import RATE, Samples
from ..publishing import PREPROCESSOR
from ..schema import AsrConfig

CONFIG = "config.json"
VOCABULARY = "vocab.json"
_PARTS = {
    "encoder": "wav2vec2",
    "encoder.layers": "wav2vec2.encoder.layers",
    "feature_encoder": "wav2vec2.feature_extractor",
    "head": "lm_head",
}
# Its masking and its convolutions refuse anything shorter.
_MIN_SAMPLES = RATE // 4


def read_settings(name: str, inherited: Inherited | None) -> dict[str, Any]:
    """File name -> content, for the config, the preprocessor and any vocabulary."""
    if inherited is not None and inherited.config["model"]["name"] == name:
        return {file: json.loads(inherited.checkpoint.read(file)) for file in (CONFIG, PREPROCESSOR)}
    settings = hub.read_settings(name, "wav2vec2", [PREPROCESSOR, VOCABULARY])
    if any(isinstance(entry, dict) for entry in settings.get(VOCABULARY, {}).values()):
        raise InputError(
            f"model.name: {name} has a vocabulary for each language, as MMS does, which is not supported. Save one "
            "language's model with transformers (target_lang=), with only its own entries in vocab.json."
        )
    return settings


def stock_tokenizer(settings: Mapping[str, Any]) -> Tokenizer | None:
    """The published vocabulary: one token a letter, and "|" between words."""
    vocab = settings.get(VOCABULARY)
    if not vocab or not all(isinstance(number, int) for number in vocab.values()):
        return None
    special = [token for token in vocab if re.fullmatch(r"<.+>|\[.+\]", token)]
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token=next((t for t in special if "unk" in t.lower()), None)))
    tokenizer.normalizer = normalizers.Replace(" ", "|" if "|" in vocab else " ")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("|", " "), decoders.Fuse()])
    tokenizer.add_special_tokens(special)
    return tokenizer


class Wav2Vec2:
    """The CTC task's view of the model."""

    key = ""
    # Fine-tuned files leave out this vector, which only masking uses.
    optional: Sequence[str] = ("wav2vec2.masked_spec_embed",)

    def __init__(self, settings: Mapping[str, Any], config: AsrConfig, classes: int, blank: int) -> None:
        from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

        self._config = settings[CONFIG] | {"vocab_size": classes, "pad_token_id": blank}
        self._preprocessor = settings.get(PREPROCESSOR, {})
        chosen: dict[str, object] = {"apply_spec_augment": config.data.augment, "mask_time_min_masks": 0}
        chosen |= {} if config.model.dropout is None else {"hidden_dropout": config.model.dropout}
        chosen |= {} if config.model.layerdrop is None else {"layerdrop": config.model.layerdrop}
        try:
            self.model: Any = Wav2Vec2ForCTC(Wav2Vec2Config.from_dict(self._config | chosen))
        except Exception as error:  # transformers' checks of a config have no common base
            raise InputError(f"model.name: its config.json does not describe a wav2vec2: {error}") from None
        vars(self.model)["parts"] = _PARTS
        self.encoder = self.model.wav2vec2
        self.layers = self.model.wav2vec2.encoder.layers
        # The strided convolutions of a config with add_adapter take no mask.
        self._masks_padding = self.encoder.adapter is None
        self.settings = sorted((settings[CONFIG] | self._preprocessor).items()), self._masks_padding
        self.irregular = None if self._masks_padding else "a frozen wav2vec2 with add_adapter goes clip by clip."
        if self.model.config.layerdrop:
            self.irregular = "this model drops layers at random. Pass model.layerdrop=0."
        # Left on, this asks for the gradient of the waveform, and so for a backward pass through what is frozen.
        self.encoder.feature_extractor._requires_grad = False

    def features(self, samples: Samples, augment_seed: str | None) -> Tensor:
        wave = torch.from_numpy(samples)
        if self._preprocessor.get("do_normalize", True) and len(wave):
            wave = (wave - wave.mean()) / (wave.var(correction=0) + 1e-7).sqrt()
        return torch.nn.functional.pad(wave, (0, max(_MIN_SAMPLES - len(wave), 0)))

    def frames_for(self, samples: int) -> int:
        return int(self.model._get_feat_extract_output_lengths(max(samples, _MIN_SAMPLES)))

    def stages(self, augmented: str | None) -> list[Stage]:
        """Dropout, masks and layer drop act between all later layers, so there is no cut among those."""
        front = Stage("the feature encoder", [self.encoder.feature_extractor])
        whole = Stage("the encoder", [self.encoder], augmented_by(augmented))
        return [front, whole] if self._masks_padding else [whole]

    def encode(self, values: Tensor, lengths: list[int], cut: int | None, passed: int = 0) -> tuple[Tensor, list[int]]:
        if passed == (2 if self._masks_padding else 1):
            return values, lengths
        if not self._masks_padding:
            return self._encode_as_published(values, lengths)
        if not passed:  # the base model's first norm would see any padding
            clips = [self.encoder.feature_extractor(w[None, :n])[0].T for w, n in zip(values, lengths, strict=True)]
            values, lengths = pad_sequence(clips, batch_first=True), list(map(len, clips))
        if cut == 1:
            return values, lengths
        real = real_places(lengths, values.device)
        with nullcontext() if self.encoder.training else own_randomness(values.device):
            states = self.encoder._mask_hidden_states(self.encoder.feature_projection(values)[0], attention_mask=real)
            return self.encoder.encoder(states, attention_mask=real)[0], lengths

    def _encode_as_published(self, features: Tensor, frames: Sequence[int]) -> tuple[Tensor, list[int]]:
        lengths = [self.frames_for(samples) for samples in frames]
        if not self.encoder.training:
            # The base model's first norm sees any padding, so scoring and a frozen encoder go clip by clip.
            with own_randomness(features.device):
                clips = [self.encoder(wave[None, :length])[0][0] for wave, length in zip(features, frames, strict=True)]
            return pad_sequence(clips, batch_first=True), lengths
        mask = real_places(frames, features.device).long() if self.model.config.feat_extract_norm == "layer" else None
        return self.encoder(features, attention_mask=mask)[0], lengths

    def head(self, states: Tensor) -> Tensor:
        logits: Tensor = self.model.lm_head(self.model.dropout(states))
        return logits

    def files(self) -> dict[str, bytes]:
        return {CONFIG: json.dumps(self._config).encode(), PREPROCESSOR: json.dumps(self._preprocessor).encode()}
