"""The clips of a speech job."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core.errors import InputError, require_choice
from ..common.data.corpus import Corpus, Reading, load_corpus
from ..common.data.digests import digest_of
from ..common.data.sources import check_paths, describe_source, find_parts, uses_demo
from ..common.schema import SPLITS, CacheConfig
from .audio import RATE, Clip
from .demos import prompts, smoke
from .formats.embedded import Copies
from .formats.manifest import Example, Limits, read_manifest
from .schema import AsrDataConfig
from .scoring import ErrorRates, choose_metric, has_own_casing
from .splitting import CHOOSERS, log_what_is_familiar, same_speech

log = logging.getLogger(__name__)

#: Predictions name a speaker or a recording by so many hex digits.
_HASH = 10


@dataclass(frozen=True, kw_only=True)
class Clips(Corpus[Example]):
    data: AsrDataConfig

    def content(self, split: str) -> str:
        return self._contents[split]

    def fields(self, example: Example) -> dict[str, Any]:
        known = {
            "language": example.language or (self.data.language if has_own_casing(self.data.language) else None),
            "speaker": example.speaker and digest_of(example.speaker)[:_HASH],
            "recording": example.clip.path in self._recordings and example.clip.digest[:_HASH],
        }
        return super().fields(example) | {key: value for key, value in known.items() if value}

    def describe(self) -> list[str]:
        sizes = [
            f"{split} {len(examples)} clips ({sum(example.clip.seconds for example in examples) / 60:.1f} min)"
            for split, examples in self.splits.items()
        ]
        source = describe_source(getattr(self.data, next(iter(self.splits))) or self.data.train or self.data.demo)
        return [f"Data:  {source}: {', '.join(sizes)}", *self.describe_mixture()]

    @cached_property
    def _contents(self) -> dict[str, str]:
        return {
            split: digest_of(sorted((*e.name, e.text, e.clip.digest, str(e.clip.channel)) for e in examples))[:16]
            for split, examples in self.splits.items()
        }

    @cached_property
    def _recordings(self) -> set[str]:
        """The files that give a split several clips."""
        counts = (Counter(example.clip.path for example in examples) for examples in self.splits.values())
        return {path for clips in counts for path in clips if clips[path] > 1}


def check_data(data: AsrDataConfig, splits: Collection[str]) -> None:
    check_paths(data, splits)
    require_choice("data.hold_out", data.hold_out, CHOOSERS)
    if splits and data.root is not None and not os.path.exists(data.root):
        raise InputError(f"data.root: {data.root} does not exist.")


def demo_language(data: AsrDataConfig, splits: Collection[str]) -> str | None:
    """None where the job has only the user's own data."""
    return ("en" if data.demo == "smoke" else data.demo.removeprefix("prompts_")) if uses_demo(data, splits) else None


def load_clips(data: AsrDataConfig, splits: Collection[str], limits: Limits, cache: CacheConfig | None = None) -> Clips:
    limits = replace(limits, keep_empty=data.keep_empty)

    def demo() -> dict[str, Path]:
        require_choice("data.demo", data.demo, ["smoke", *(f"prompts_{code}" for code in prompts.LANGUAGES)])
        folder = smoke.corpus() if data.demo == "smoke" else prompts.corpus(data.demo.removeprefix("prompts_"))
        return {split: folder / f"{split}.jsonl" for split in SPLITS}

    formats: set[str] = set()
    copies = Copies((cache or CacheConfig()).max_gb)

    def read(source: str | Path) -> Reading[Example]:
        if isinstance(source, Path):  # a demo's
            return read_manifest(source, limits)
        reading = read_manifest(Path(source), limits, data.columns, data.root, copies)
        if reading.format not in formats or not source.endswith((".parquet", ".arrow")):
            log.info("%s: %s", source, reading.format)
        formats.add(reading.format)
        return reading

    parts = find_parts(data, splits, demo)
    corpus = load_corpus(data, splits, parts, read, "clips", CHOOSERS[data.hold_out], same_speech)
    log_what_is_familiar(corpus.splits)
    if clips := [example.clip for examples in corpus.splits.values() for example in examples]:
        resampled = sum(c.rate != RATE for c in clips)
        mixed = sum(c.channels > 1 and c.channel is None for c in clips)
        log.info("Audio: %s. Resampled to 16 kHz: %d. Mixed down: %d.", describe_rates(clips), resampled, mixed)
    return Clips(**vars(corpus), data=data)


def scorer_for(corpus: Corpus[Example]) -> ErrorRates:
    scored = corpus.splits.get("valid") or corpus.splits.get("test") or []
    return ErrorRates(choose_metric(example.text for example in scored[:1000]))


def describe_rates(clips: Iterable[Clip]) -> str:
    kinds = Counter((clip.rate, clip.channels) for clip in clips)
    layouts = {1: "mono", 2: "stereo"}
    return ", ".join(
        f"{n} at {rate / 1000:g} kHz {layouts.get(ch, f'in {ch} channels')}" for (rate, ch), n in kinds.items()
    )
