"""data.restyle: training transcripts in the starting model's case and punctuation."""

import gzip
import json
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ....core.errors import InputError
from ....core.storage import store
from ....core.training.options import Progress
from ....core.training.ranks import current_shard
from ...common.config.saved import SourceRun
from ...common.data.corpus import Corpus
from ...common.data.digests import digest_of
from ..batches import seconds_of
from ..formats.manifest import Example
from ..patterns import Draft, apply_pattern, copy_patterns
from ..schema import AsrConfig
from ..style import Fault, describe_faults, find_faults
from .concatenation import POOL_SEED
from .files import WhisperFiles
from .teacher import Teacher

log = logging.getLogger(__name__)

#: In a checkpoint: each restyled example's pattern, under a digest of the example.
PATTERNS = "style.json.gz"


def starts_trained(config: AsrConfig, inherited: SourceRun | None) -> bool:
    """False for a run that began with random weights, which have no style and know no language."""
    if inherited and inherited.continued:
        return (inherited.checkpoint.record(store.ORIGIN) or {}).get("source") is not None
    return bool(config.init or (config.model.pretrained and config.model.name != "smoke"))


class Restyler:
    def __init__(self, config: AsrConfig, corpus: Corpus[Example], inherited: SourceRun | None) -> None:
        self._config = config
        self._corpus = corpus
        self._inherited = inherited
        self._resumed = inherited.checkpoint if inherited and inherited.continued else None
        self._patterns: dict[str, str] = {}

    @cached_property
    def faults(self) -> dict[Example, Fault]:
        is_on = self._config.data.restyle and starts_trained(self._config, self._inherited)
        return find_faults(self._corpus.splits.get("train", [])) if is_on else {}

    def describe(self) -> list[str]:
        sources: dict[str, list[Fault]] = {}
        for example, fault in self.faults.items():
            sources.setdefault(example.set_name or "train", []).append(fault)
        return [
            f"       restyled in the starting model's case and punctuation: {len(faults)} clips of {name} "
            f"({describe_faults(faults)})"
            for name, faults in sources.items()
        ]

    def files(self) -> dict[str, bytes]:
        if not self._patterns:
            return {}
        return {PATTERNS: gzip.compress(json.dumps(self._patterns, sort_keys=True).encode(), mtime=0)}

    def restyle(
        self, teacher: Callable[[], Teacher], text: WhisperFiles, language: Callable[[Example], str]
    ) -> dict[Example, Example | None]:
        """Each faulty example as it is trained on, or None for one that the run never draws.

        The ``teacher`` is asked for only where the checkpoint lacks a pattern.
        """
        keys = {e: digest_of(e.name, e.text, fault.value)[:16] for e, fault in self.faults.items()}
        stored = self._stored()
        self._patterns = {key: stored[key] for key in keys.values() if key in stored}
        if missing := [example for example in self._drawn() if keys[example] not in stored]:
            log.info("To restyle them, the starting model transcribes %d clips.", len(missing))
            hypotheses = teacher().transcribe([replace(e, language=language(e)) for e in missing])
            pairs = zip(missing, hypotheses, strict=True)
            patterns = copy_patterns([Draft(e.text, self.faults[e], written, language(e)) for e, written in pairs])
            self._patterns |= zip((keys[example] for example in missing), patterns, strict=True)
        return {
            example: _restyled(example, self._patterns[key], language(example), text) if key in self._patterns else None
            for example, key in keys.items()
        }

    def _stored(self) -> Mapping[str, str]:
        if self._resumed is None or PATTERNS not in self._resumed.files:
            return {}
        patterns: dict[str, str] = json.loads(gzip.decompress(self._resumed.read(PATTERNS)))
        return patterns

    def _drawn(self) -> list[Example]:
        """The faulty examples that the run will train on. Under a small share, a large source gives few."""
        if not (self.faults and self._corpus.shares):
            return list(self.faults)
        unseen = set(self.faults)
        for seed in (POOL_SEED, *(f"{self._config.seed}/{epoch}" for epoch in self._epochs_left())):
            if unseen:
                unseen.difference_update(self._corpus.epoch("train", seed, seconds_of))
        return [example for example in self.faults if example not in unseen]

    def _epochs_left(self) -> range:
        trainer = self._config.trainer
        state = self._resumed.unpacked(self._resumed.state) if self._resumed else {}
        done = Progress(**state.get("progress", {}))
        if trainer.max_steps is None:
            return range(done.epoch, trainer.epochs)
        batches_a_step = trainer.accumulate * current_shard().size
        steps_an_epoch = math.ceil(math.ceil(self._corpus.epoch_size() / self._config.data.batch_size) / batches_a_step)
        steps = trainer.max_steps - done.step + math.ceil(done.position / batches_a_step)
        return range(done.epoch, done.epoch + math.ceil(steps / steps_an_epoch))


def _restyled(example: Example, pattern: str, language: str, text: WhisperFiles) -> Example:
    """Where punctuation would take it past the decoder's length, it goes without."""
    for styled in (apply_pattern(pattern, example.text, language), example.text.capitalize()):
        with suppress(InputError):
            text.encode(styled)
            return replace(example, text=styled)
    return example
