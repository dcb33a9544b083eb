"""What label.py is given: recordings with any text beside them, or the rows of a corpus."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ....core.errors import InputError, located
from ....core.storage.store import expanded
from ...common.cli.console import print_error
from ...common.data.corpus import Reading, listing
from ...common.data.sources import check_paths, find_parts
from ...common.data.text_files import TextFile, check_text
from ..audio import Prober
from ..formats import folders
from ..formats.embedded import Copies
from ..formats.manifest import Example, Limits, read_manifest
from ..transcription import recordings_in
from .schema import LabelConfig

log = logging.getLogger(__name__)

_ANY_LENGTH = Limits(10**9, len, language=str)


@dataclass(frozen=True)
class Sources:
    #: A recording without text has an empty one.
    examples: list[Example]
    is_corpus: bool
    #: One line for each file or row that cannot be used.
    faults: list[str]
    kept: Path
    rejected: Path


def read_sources(config: LabelConfig) -> Sources:
    if config.audio is None and config.data.train is None:
        raise InputError("Name what to label: audio=FILE_OR_FOLDER, or data.train=CORPUS.")
    for key in ("min_confidence", "min_language_prob", "max_mismatch"):
        if not 0 <= getattr(config, key) <= 1:
            raise InputError(f"{key} must be from 0 to 1, not {getattr(config, key)}.")
    kept, rejected = _outputs(config.out)
    is_corpus = config.audio is None
    reading = Reading[Example]()
    for part in _corpus(config) if is_corpus else _recordings(config.audio):
        reading.extend(part)
    if not reading.examples:
        raise InputError(f"There is nothing to label.\n{listing(reading.faults, 20)}\n{reading.advice}")
    if reading.dropped:
        log.warning("Leaving out %d rows:\n%s", len(reading.dropped), listing(reading.dropped, 10))
    if reading.faults:
        print_error(f"{listing(reading.faults, 20)}\n{reading.advice}")
    minutes = sum(example.clip.seconds for example in reading.examples) / 60
    with_text = sum(bool(example.text) for example in reading.examples)
    noun = "rows" if is_corpus else "recordings"
    log.info("Data:  %d %s (%.1f min), %d with text", len(reading.examples), noun, minutes, with_text)
    return Sources(reading.examples, is_corpus, reading.faults, kept, rejected)


def _outputs(out: str | None) -> tuple[Path, Path]:
    if not (out and out.endswith(".jsonl")):
        raise InputError("Name the manifest to write: out=FILE.jsonl.")
    kept = expanded(out)
    rejected = kept.with_suffix(".rejected.jsonl")
    if existing := [str(file) for file in (kept, rejected) if os.path.lexists(file)]:
        raise InputError(f"out: {' and '.join(existing)} would be overwritten. Remove that, or choose another name.")
    folder = next(parent for parent in kept.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"out: {folder} is no folder that can be written to. Choose another place.")
    return kept, rejected


def _corpus(config: LabelConfig) -> Iterator[Reading[Example]]:
    data = config.data
    check_paths(data, ["train"])
    limits = replace(_ANY_LENGTH, keep_empty=data.keep_empty)
    copies = Copies(config.cache.max_gb)
    for part in find_parts(data, ["train"], dict):
        for piece in part.pieces:
            with located(part.key):
                reading = read_manifest(Path(piece), limits, data.columns, data.root, copies)
            if any(example.clip.content for example in reading.examples):
                raise InputError(f"A manifest needs a copy of each clip inside {piece}. Raise cache.max_gb.")
            if side := next((example for example in reading.examples if example.clip.channel is not None), None):
                raise InputError(
                    f"{side.source} takes one channel of {side.clip.path}, which a manifest cannot say. "
                    "Save each channel as a file of its own."
                )
            yield reading


def _recordings(given: object) -> Iterator[Reading[Example]]:
    transcripts = cache(folders.transcripts_in)
    named = given if isinstance(given, list) else [given]
    files = (Path(file) for name in named for file, _ in recordings_in(expanded(str(name))))
    for file in dict.fromkeys(files):
        try:
            beside = transcripts(file.parent).get(file.name)
            text = _untimed_text(file.with_name(beside)) if beside else ""
            yield Reading(examples=[Example("", text, Prober().clip(str(file)))])
        except InputError as error:
            yield Reading(faults=[str(error)])


def _untimed_text(file: Path) -> str:
    lines = list(TextFile(file).lines())
    for number, line in lines:
        check_text(line, f"{file}:{number}: the line")
    return "\n".join(line for _, line in lines)
