"""The job of label.py: cut the audio, transcribe it, judge each segment, and write the two manifests."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....core.errors import InputError, some
from ....core.storage.atomic import replacing
from ...common.cli.commands import shortest_path, train_command
from ...common.cli.console import print_error, progress, say, table
from ...common.cli.overrides import argument
from ...common.jobs.allocator import return_freed_memory
from ...common.run.folder import json_line
from ..audio import Clip, pauses
from ..formats.manifest import Example
from .schema import LabelConfig
from .sources import Sources
from .teacher import Teacher
from .verdicts import WRONG_TEXT, Decoded, Verdict, judge_hypothesis, judge_text, judge_untimed

log = logging.getLogger(__name__)

#: Whisper's window. Whatever teaches, any speech model can train on segments up to this length.
_MAX_SECONDS = 30.0
Judged = tuple[Example, Verdict]


def label(model: Any, config: LabelConfig, sources: Sources) -> None:
    return_freed_memory()
    teacher = Teacher(model, config)
    longest = min(model.max_seconds, _MAX_SECONDS)
    cut, unreadable = _cut(sources.examples, longest)
    segments = teacher.with_languages([replace(e, text="", clip=clip) for e, clips in cut for clip in clips])
    decoded = teacher.decode(segments)
    judged: list[Judged] = []
    for example, clips in cut:
        heard = [(clip, decoded[clip]) for clip in clips] or [(example.clip, Decoded(""))]
        if sources.is_corpus and example.clip.seconds <= longest:
            judged.append((example, judge_text(example.clip, example.text, heard[0][1], config)))
        elif example.text:
            judged += [(replace(example, id=""), verdict) for verdict in judge_untimed(example.text, heard, config)]
        else:
            judged += [(replace(example, id=""), judge_hypothesis(*segment, config)) for segment in heard]
    rejected = sorted((pair for pair in judged if pair[1].reason), key=lambda pair: -pair[1].doubt)
    faults = [*sources.faults, *unreadable]
    blank = {"audio_filepath": "", "offset": 0, "duration": 0, "text": ""}
    _write(sources.rejected, [*map(_row, rejected), *(blank | {"reason": fault} for fault in faults)])
    _write(sources.kept, [_row(pair) for pair in judged if not pair[1].reason])
    _summarise([verdict for _, verdict in judged], sources, {segment.language for segment in segments})
    if faults and not config.data.skip_bad:
        raise InputError(f"Files or rows that could not be used: {len(faults)}. {sources.rejected} ends with them.")


def _cut(examples: Sequence[Example], longest: float) -> tuple[list[tuple[Example, list[Clip]]], list[str]]:
    """Each readable example with its segments, and the faults of the others. Reading all audio finds any damage."""
    cut = []
    faults = []
    with progress("finding pauses", len(examples)) as update:
        for done, example in enumerate(examples, 1):
            try:
                cut.append((example, pauses.utterances(example.clip, longest)))
            except InputError as error:
                faults.append(str(error))
                print_error(str(error))
            update(done, "")
    return cut, faults


def _row(judged: Judged) -> dict[str, object]:
    example, verdict = judged
    clip = verdict.clip
    times = {"offset": round(clip.start / clip.rate, 6), "duration": round(clip.seconds, 6)}
    row = {"audio_filepath": os.path.abspath(clip.path), **times, "text": verdict.text}
    optional: dict[str, object] = {"id": example.id, "speaker": example.speaker, "language": example.language}
    if verdict.reason:
        optional |= {"reason": verdict.reason, "source": example.source}
        row |= {"doubt": round(verdict.doubt, 3)}
        row |= {} if verdict.teacher_text is None else {"teacher_text": verdict.teacher_text}
    return row | {key: value for key, value in optional.items() if value}


def _write(file: Path, rows: Sequence[dict[str, Any]]) -> None:
    with replacing(file) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as stream:
        stream.writelines(map(json_line, rows))


def _summarise(verdicts: Sequence[Verdict], sources: Sources, languages: set[str]) -> None:
    counts = Counter(verdict.reason for verdict in verdicts)
    rows = [["", "segments", "minutes"]]
    for reason in dict.fromkeys(["", *dict(counts.most_common())]):
        minutes = sum(verdict.clip.seconds for verdict in verdicts if verdict.reason == reason) / 60
        rows.append([f"rejected: {reason}" if reason else "kept", str(counts[reason]), f"{minutes:.1f}"])
    say(f"{table(rows, right=[1, 2])}\nWrote {sources.kept} and {sources.rejected}")
    if wrong := dict.fromkeys(verdict.clip.path for verdict in verdicts if verdict.reason == WRONG_TEXT):
        log.warning(
            "The text of these recordings is not what the teacher hears, so nothing of them is kept: %s\n"
            "Check the text and data.language, take a better teacher, or remove the text to get the teacher's.",
            some(wrong, 20),
        )
    if counts[""]:
        language = [argument("data.language", code) for code in languages if code and len(languages) == 1]
        data = argument("data.train", shortest_path(sources.kept))
        say(" ".join(["Next:", train_command("asr"), "+freeze=encoder", *language, data]))
    else:
        log.warning("Nothing was kept. %s has the reasons.", sources.rejected)
