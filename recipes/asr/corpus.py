"""The train, valid and test examples of a run, all checked before it starts."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError, located, require_choice
from . import prompts, smoke
from .audio import RATE
from .manifest import Example, Limits, Manifest, read_manifest
from .schema import AsrDataConfig

log = logging.getLogger(__name__)

SPLITS = ("train", "valid", "test")
_MOST_FAULTS_SHOWN = 200
_MOST_CUT_FOR_VALID = 1000


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, list[Example]]
    skipped: dict[str, int]
    #: Known for a demo corpus only.
    language: str | None

    def fingerprint(self, split: str) -> str:
        digest = hashlib.sha256()
        for example in self.splits[split]:
            clip = example.clip
            digest.update(repr((os.path.basename(clip.path), clip.start, clip.frames, example.text)).encode())
        return digest.hexdigest()[:16]


def check_paths(config: AsrDataConfig) -> None:
    for split in SPLITS:
        if (path := getattr(config, split)) is not None and not os.path.isfile(path):
            fault = "is a folder" if os.path.isdir(path) else "does not exist"
            raise InputError(f"data.{split}: {path} {fault}. Give a JSON Lines manifest.")


def load_corpus(config: AsrDataConfig, limits: Limits) -> Corpus:
    files = {split: Path(path) for split in SPLITS if (path := getattr(config, split)) is not None}
    language = None
    if config.train is None:
        require_choice("data.demo", config.demo, ["smoke", *(f"prompts_{code}" for code in prompts.LANGUAGES)])
        language = "en" if config.demo == "smoke" else config.demo.removeprefix("prompts_")
        folder = smoke.corpus() if config.demo == "smoke" else prompts.corpus(language)
        files = {split: folder / f"{split}.jsonl" for split in SPLITS} | files
    manifests = {}
    for split, file in files.items():
        with located(f"data.{split}"):
            manifests[split] = read_manifest(file, limits)
    _judge_faults(manifests, config.skip_bad)

    splits = {split: manifest.examples for split, manifest in manifests.items()}
    if "valid" not in splits:
        splits["train"], splits["valid"] = _cut(splits["train"], config.valid_fraction)
        log.info("No data.valid: %d examples were taken out of data.train for it.", len(splits["valid"]))
    splits = {split: splits[split] for split in SPLITS if split in splits}
    _log_audio(splits)
    return Corpus(splits, {split: len(manifests.get(split, Manifest()).faults) for split in splits}, language)


def _judge_faults(manifests: dict[str, Manifest], skip_bad: bool) -> None:
    faults = list(dict.fromkeys(fault for manifest in manifests.values() for fault in manifest.faults))
    listing = "\n".join(faults[:_MOST_FAULTS_SHOWN])
    if len(faults) > _MOST_FAULTS_SHOWN:
        listing += f"\n... and {len(faults) - _MOST_FAULTS_SHOWN} more"
    if empty := [split for split, manifest in manifests.items() if not manifest.examples]:
        raise InputError(f"data.{empty[0]} has no usable row. Audio paths are relative to the manifest.\n{listing}")
    if faults and not skip_bad:
        raise InputError(f"Rows that cannot be used ({len(faults)}):\n{listing}\nFix them, or pass data.skip_bad=true.")
    if faults:
        log.warning("Skipping the rows that cannot be used (%d):\n%s", len(faults), listing)


def _cut(examples: Sequence[Example], fraction: float) -> tuple[list[Example], list[Example]]:
    """Train and valid. The choice ignores the seed and the rows' order, so all runs share one valid set."""

    def lot(example: Example) -> bytes:
        clip = example.clip
        return hashlib.sha256(repr((os.path.basename(clip.path), clip.start, clip.frames)).encode()).digest()

    # Repeats of one clip draw the same lot, and so stay on one side.
    lots = sorted({lot(example) for example in examples})
    if len(lots) < 2:
        raise InputError("data.train has too few clips to take a validation set from. Add more, or give data.valid.")
    size = min(max(round(len(lots) * fraction), 1), len(lots) - 1, _MOST_CUT_FOR_VALID)
    return [e for e in examples if lot(e) >= lots[size]], [e for e in examples if lot(e) < lots[size]]


def _log_audio(splits: dict[str, list[Example]]) -> None:
    clips = [example.clip for examples in splits.values() for example in examples]
    kinds = Counter((clip.rate, clip.channels) for clip in clips)
    layouts = {1: "mono", 2: "stereo"}
    log.info(
        "Audio: %s. Resampled to 16 kHz: %d. Mixed down: %d.",
        ", ".join(
            f"{n} at {rate / 1000:g} kHz {layouts.get(ch, f'in {ch} channels')}" for (rate, ch), n in kinds.items()
        ),
        sum(clip.rate != RATE for clip in clips),
        sum(clip.channels > 1 for clip in clips),
    )
    trained = {(os.path.abspath(example.clip.path), example.clip.start) for example in splits["train"]}
    for split in SPLITS[1:]:
        if seen := sum((os.path.abspath(e.clip.path), e.clip.start) in trained for e in splits.get(split, [])):
            log.warning("%d of the %s clips are also in the training set, which flatters its scores.", seen, split)
