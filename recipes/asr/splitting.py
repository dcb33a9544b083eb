"""Keeping scored speech out of training: whole speakers or recordings for ``valid``, and clips that leak."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from ...core.errors import InputError
from ..common.data.duplicates import text_key
from ..common.data.holding_out import Chooser, HeldOut, by_example, by_group, by_name
from .audio import Clip
from .formats.manifest import Example

log = logging.getLogger(__name__)

#: Neighbouring segments are often padded into each other by up to this much.
_PADDING_SECONDS = 0.5
#: Shorter files, such as beeps and generated tones, are equal by chance.
_SHORTEST_COPY_SECONDS = 0.25


def _by_clip(examples: Sequence[Example], fraction: float) -> HeldOut:
    return HeldOut(by_example(examples, fraction), "single clips")


def _by_recording(examples: Sequence[Example], fraction: float) -> HeldOut:
    if any(held := by_group(examples, fraction, _recording_of)):
        return HeldOut(held, "whole recordings")
    if examples[0].file.lower().endswith((".srt", ".vtt", ".stm")):
        raise InputError(
            "data.train is a single recording, so none can be held out. "
            "Add another, give data.valid, or pass data.hold_out=clips to validate on some of its cues."
        )
    return HeldOut(by_example(examples, fraction), "clips of its only recording")


def _by_speaker(examples: Sequence[Example], fraction: float) -> HeldOut:
    speakers = [example.speaker for example in examples]
    count = len(set(speakers) - {""})
    for names in (_speaker_groups(examples), speakers):
        if any(held := by_name(names, fraction)):
            taken = {speaker for speaker, is_held in zip(speakers, held, strict=True) if speaker and is_held}
            return HeldOut(held, f"whole speakers, {len(taken)} of {count}")
    instead = _by_recording(examples, fraction)
    reason = f"its speakers ({count}) are too few or too uneven" if count else "it names no speakers"
    return HeldOut(instead.mask, f"{instead.manner}, since {reason}")


#: The values of data.hold_out.
CHOOSERS: dict[str, Chooser] = {"speakers": _by_speaker, "recordings": _by_recording, "clips": _by_clip}


def _recording_of(example: Example) -> str:
    return os.path.abspath(example.clip.path)


def _speaker_groups(examples: Sequence[Example]) -> list[str]:
    """For each clip, one name for all speakers who are linked by shared recordings. Empty where none is named."""
    parents: dict[str, str] = {}

    def root(speaker: str) -> str:
        while (parent := parents.get(speaker, speaker)) != speaker:
            parents[speaker] = parents.get(parent, parent)  # keeps the chains short
            speaker = parent
        return speaker

    recordings = [_recording_of(example) for example in examples]
    first_speakers: dict[str, str] = {}
    for example, recording in zip(examples, recordings, strict=True):
        if example.speaker:
            low, high = sorted([root(example.speaker), root(first_speakers.setdefault(recording, example.speaker))])
            parents[high] = low
    return [root(first_speakers.get(recording, "")) for recording in recordings]


def same_speech(train: Sequence[Example], scored: Sequence[Example]) -> list[bool]:
    """For each training clip, whether it overlaps a scored one, in the same file or in a copy of it."""
    by_content: dict[str, list[Example]] = {}
    for example in scored:
        by_content.setdefault(example.clip.digest, []).append(example)

    def leaks(one: Example) -> bool:
        alike = by_content.get(one.clip.digest)
        return bool(alike and any(_overlap(one.clip, other.clip) and _is_copy(one, other) for other in alike))

    return list(map(leaks, train))


def _overlap(one: Clip, other: Clip) -> bool:
    """Both are stretches of the same audio."""
    frames = min(one.start + one.frames, other.start + other.frames) - max(one.start, other.start)
    share_a_channel = one.channel == other.channel or None in (one.channel, other.channel)
    return share_a_channel and frames > min(_PADDING_SECONDS * one.rate, one.frames / 2, other.frames / 2)


def _is_copy(one: Example, other: Example) -> bool:
    """Their files have equal content. A stock sound under other words teaches nothing about the reference."""
    if os.path.basename(one.clip.path) == os.path.basename(other.clip.path):
        return True
    with suppress(OSError):
        if os.path.samefile(one.clip.path, other.clip.path):
            return True
    return one.clip.seconds >= _SHORTEST_COPY_SECONDS and text_key(one.text) == text_key(other.text)


def log_what_is_familiar(splits: Mapping[str, Sequence[Example]]) -> None:
    """Other clips of a speaker or recording that trains are fair, but their score says nothing about new ones."""
    kinds: dict[str, Callable[[Example], str]] = {
        "speakers": lambda example: example.speaker,
        "recordings": lambda example: example.clip.digest,
    }
    for kind, name_of in kinds.items():
        known = set(map(name_of, splits.get("train", ()))) - {""}
        for split in ("valid", "test"):
            if count := sum(name_of(example) in known for example in splits.get(split, ())):
                log.info("%d of %d %s clips are from %s that also train.", count, len(splits[split]), split, kind)
