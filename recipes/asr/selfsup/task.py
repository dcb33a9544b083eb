"""The task of +experiment=asr/selfsup."""

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ....core.errors import InputError, require_int
from ....core.training.task import Prediction
from ...common.config.saved import Inherited
from ...common.data.batching import by_length
from ...common.models.prefix import Store, digest_of, send
from ...common.parts import Batch, Loader
from ..audio import RATE
from ..audio.features import HOP, LogMel
from ..batches import read_example, seconds_of
from ..corpus import load_clips
from ..ctc.conformer import Encoder, subsampled
from ..formats.manifest import Example, Limits
from ..schema import AsrConfig
from ..task import ClipTask
from .bestrq import STACK, Quantizer, draw_mask, masked

#: Longer recordings are cut into equal pieces.
_LONGEST_SECONDS = 10
_STATES_A_SECOND = RATE / HOP / STACK


class SelfsupTask(ClipTask):
    metric = "loss"

    def __init__(self, config: AsrConfig, inherited: Inherited | None, splits: Collection[str]) -> None:
        _check(config)
        self.config = config
        self.corpus = load_clips(config.data, splits, Limits(_LONGEST_SECONDS, len, needs_text=False))
        self.batcher = self
        mels, dim, codes = config.model.mels or 0, config.model.dim or 0, config.selfsup.codebook
        parts = {
            "encoder": Encoder(config.model),
            "predictor": nn.Linear(dim, codes),
            "quantizer": Quantizer(mels, codes),
        }
        self.model = nn.ModuleDict(parts)
        self.layers = list(self.model.encoder.layers)
        if inherited and not inherited.config.get("selfsup", {}).get("enabled"):
            self.new_layers = ["predictor", "quantizer"]
        self._log_mel = LogMel(mels)

    def plan(self, split: str, seed: str | None) -> list[Loader]:
        examples = self.corpus.epoch(split, seed, seconds_of)
        batches = by_length(list(map(seconds_of, examples)), self.config.data.batch_size, seed)
        return [partial(self._load, [examples[place] for place in places], seed) for places in batches]

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        logits, codes = self.predict(batch)
        return functional.cross_entropy(logits, codes, reduction="sum"), len(codes)

    def predict(self, batch: Batch[Example]) -> tuple[Tensor, Tensor]:
        """The logits at the masked states, and their codes."""
        clean, noisy, masks = batch.inputs
        mask = send(pad_sequence(masks, batch_first=True), self.device)
        codes = pad_sequence([self.model.quantizer(send(clip, self.device)) for clip in clean], batch_first=True)
        states = self.model.encoder(send(pad_sequence(noisy, batch_first=True), self.device), list(map(len, noisy)))
        return self.model.predictor(states[mask]).float(), codes[mask]

    def score(self, batch: Batch[Example]) -> tuple[Mapping[str, float], list[Prediction]]:
        logits, codes = self.predict(batch)
        totals = {"loss": float(functional.cross_entropy(logits, codes, reduction="sum")), "masked": len(codes)}
        totals["right"] = int((logits.argmax(1) == codes).sum())
        return totals | Counter(f"code/{code}" for code in codes.tolist()), []

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        used = sum(key.startswith("code/") for key in totals)
        return {
            "loss": totals["loss"] / totals["masked"],
            "accuracy": 100 * totals["right"] / totals["masked"],
            "codebook_used": 100 * used / self.config.selfsup.codebook,
        }

    def fingerprint(self, split: str) -> str:
        """The loss depends on the masks too."""
        return digest_of(super().fingerprint(split), self.config.selfsup)[:16]

    def describe(self) -> list[str]:
        minutes = sum(map(seconds_of, self.corpus.splits.get("train", ()))) / 60
        return [*super().describe(), f"       BEST-RQ on {minutes:.1f} min, with {self.config.selfsup.codebook} codes"]

    def _load(self, examples: Sequence[Example], seed: str | None, store: Store | None) -> Batch[Example]:
        """Scoring has no seed, and so the same masks each time."""
        return Batch(examples, list(zip(*(self._view(example, seed) for example in examples), strict=True)))

    def _view(self, example: Example, seed: str | None) -> tuple[Any, ...]:
        settings = self.config.selfsup
        rng = random.Random(f"{seed}/{example.name}")
        features = self._log_mel(read_example(example))
        margin = int(LogMel.MARGIN / RATE * _STATES_A_SECOND)
        span = round(settings.mask_seconds * _STATES_A_SECOND)
        mask = draw_mask(subsampled(len(features)), margin, span, settings.mask_share, rng)
        return features, masked(features, mask, rng), mask


def _check(config: AsrConfig) -> None:
    settings = config.selfsup
    if config.model.family != "conformer":
        raise InputError("selfsup pretrains the Conformer's encoder. Pass model=conformer_small.")
    require_int("selfsup.codebook", settings.codebook, 2)
    if not (0 < settings.mask_share <= 0.9 and 0 < settings.mask_seconds <= _LONGEST_SECONDS):
        raise InputError("selfsup.mask_share must be above 0 and at most 0.9, and selfsup.mask_seconds from 0 to 10.")
