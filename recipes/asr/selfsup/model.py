"""The model and the metric of +experiment=asr/selfsup."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ....core.errors import InputError, require_int
from ...common.data.corpus import Corpus
from ...common.models.base import Batch, Model
from ...common.models.devices import send
from ...common.models.source import Source
from ...common.scoring import Metric, Row, Totals
from ..audio import RATE
from ..audio.features import HOP, LogMel
from ..batches import read_example, seconds_of
from ..ctc.conformer import Encoder, subsampled
from ..formats.manifest import Example, Limits
from ..schema import AsrConfig, SelfsupConfig
from .bestrq import STACK, Quantizer, draw_mask, masked

#: Longer recordings are cut into equal pieces.
_LONGEST_SECONDS = 10
_STATES_A_SECOND = RATE / HOP / STACK


@dataclass
class MaskedPrediction(Metric):
    settings: SelfsupConfig
    name = "loss"

    def totals(self, rows: Sequence[Row]) -> Totals:
        clips = [row["hypothesis"] for row in rows]
        sums = {key: sum(clip[key] for clip in clips) for key in ("loss", "masked", "right")}
        return sums | Counter(f"code/{code}" for clip in clips for code in clip["codes"])

    def scores(self, totals: Totals) -> dict[str, float]:
        used = sum(key.startswith("code/") and count > 0 for key, count in totals.items())
        return {
            "loss": totals["loss"] / totals["masked"],
            "accuracy": 100 * totals["right"] / totals["masked"],
            "codebook_used": 100 * used / self.settings.codebook,
        }

    def annotations(self) -> dict[str, Any]:
        """Losses under other masks or codes cannot be compared."""
        own = self.settings
        return {"signature": {"loss": f"codebook:{own.codebook}|share:{own.mask_share}|seconds:{own.mask_seconds}"}}


class SelfsupModel(Model[Example]):
    def __init__(self, config: AsrConfig, source: Source, corpus: Corpus[Example]) -> None:
        inherited = source.run
        _check(config)
        self.config = config
        mels, dim, codes = config.model.mels or 0, config.model.dim or 0, config.selfsup.codebook
        parts = {
            "encoder": Encoder(config.model),
            "predictor": nn.Linear(dim, codes),
            "quantizer": Quantizer(mels, codes),
        }
        self.module = nn.ModuleDict(parts)
        self.layers = list(self.module.encoder.layers)
        if inherited and not inherited.config.get("selfsup", {}).get("enabled"):
            self.new_layers = ["predictor", "quantizer"]
        self._log_mel = LogMel(mels)

    @staticmethod
    def limits(config: AsrConfig, source: Source) -> Limits:
        _check(config)
        return Limits(_LONGEST_SECONDS, len, needs_text=False)

    def length(self, example: Example) -> float:
        return seconds_of(example)

    def collate(self, examples: Sequence[Example], seed: str | None) -> list[tuple[Any, ...]]:
        """Scoring has no seed, and so the same masks each time."""
        return list(zip(*(self._view(example, seed) for example in examples), strict=True))

    def loss(self, batch: Batch[Example]) -> tuple[Tensor, int]:
        logits, codes = self._masked_logits(batch)
        return functional.cross_entropy(logits, codes, reduction="sum"), len(codes)

    def _masked_logits(self, batch: Batch[Example]) -> tuple[Tensor, Tensor]:
        """The logits at the masked states, and their codes."""
        clean, noisy, masks = batch.inputs
        mask = send(pad_sequence(masks, batch_first=True), self.device)
        codes = pad_sequence([self.module.quantizer(send(clip, self.device)) for clip in clean], batch_first=True)
        states = self.module.encoder(send(pad_sequence(noisy, batch_first=True), self.device), list(map(len, noisy)))
        return self.module.predictor(states[mask]).float(), codes[mask]

    def predict(self, batch: Batch[Example]) -> list[dict[str, Any]]:
        counts = [int(mask.sum()) for mask in batch.inputs[2]]
        logits, codes = (tensor.split(counts) for tensor in self._masked_logits(batch))
        return list(map(_outcome, logits, codes))

    def hashed_settings(self, split: str) -> tuple[object, ...]:
        """The loss depends on the masks too."""
        return (self.config.selfsup,)

    def describe(self) -> list[str]:
        return [f"Model: {self.config.model.name}, by BEST-RQ with {self.config.selfsup.codebook} codes"]

    def _view(self, example: Example, seed: str | None) -> tuple[Any, ...]:
        settings = self.config.selfsup
        rng = random.Random(f"{seed}/{example.name}")
        features = self._log_mel(read_example(example))
        margin = int(LogMel.MARGIN / RATE * _STATES_A_SECOND)
        span = round(settings.mask_seconds * _STATES_A_SECOND)
        mask = draw_mask(subsampled(len(features)), margin, span, settings.mask_share, rng)
        return features, masked(features, mask, rng), mask


def _outcome(logits: Tensor, codes: Tensor) -> dict[str, Any]:
    """For the masked states of one clip."""
    loss = float(functional.cross_entropy(logits, codes, reduction="sum"))
    right = int((logits.argmax(1) == codes).sum())
    return {"loss": loss, "masked": len(codes), "right": right, "codes": sorted(set(codes.tolist()))}


def _check(config: AsrConfig) -> None:
    settings = config.selfsup
    if config.model.family != "conformer":
        raise InputError("selfsup pretrains the Conformer's encoder. Pass model=conformer_small.")
    require_int("selfsup.codebook", settings.codebook, 2)
    if not (0 < settings.mask_share <= 0.9 and 0 < settings.mask_seconds <= _LONGEST_SECONDS):
        raise InputError("selfsup.mask_share must be above 0 and at most 0.9, and selfsup.mask_seconds from 0 to 10.")
