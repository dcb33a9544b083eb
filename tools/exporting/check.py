"""The check of an export: the program that it is for must give what the run reported, within noise."""

import logging
import random
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch

from ...core import InputError, load_weights
from ...core.training.ranks import pick_device
from ...core.training.task import Prediction
from ...recipes.asr.audio import RATE, Prober, Samples
from ...recipes.asr.batches import read_example
from ...recipes.asr.whisper.model import WhisperModel
from ...recipes.common.cli.console import progress, say, table
from ...recipes.common.config.values import changed
from ...recipes.common.jobs.infer import load_task
from ...recipes.common.models.base import Batch, Program
from ...recipes.common.run.folder import RunFolder
from ...recipes.common.run.results import reporting
from ...recipes.common.scoring import bootstrap
from ...recipes.common.task import Task
from .formats import Source, Written
from .programs import LongForm

log = logging.getLogger(__name__)

#: Points of the metric. Programs round and search differently, which no number of examples averages out.
_TOLERANCE = 2.0
#: One slip of a timestamp costs a whole stretch of a long recording. So its error rate may reach so many times
#: the run's, and so many points more.
_LONG_FACTOR, _LONG_POINTS = 1.5, 10.0
_LONGEST_SECONDS = 150
_GAP = RATE * 4 // 10


@dataclass(frozen=True)
class Reported:
    """What the run reported of the exported weights. Empty unless they are its result."""

    run: RunFolder | None = None
    #: By split: its scores, and the hash of its data.
    scores: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    hashes: Mapping[str, str] = field(default_factory=dict)
    #: A metric's name -> how it was computed.
    signatures: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    """The metric on some examples, from the run and from its export."""

    examples: str
    run: float
    export: float
    has_passed: bool


@dataclass(frozen=True)
class ExportCheck:
    metric: str = ""
    comparisons: Sequence[Comparison] = ()
    #: Why there are none.
    unchecked: str = ""


def reported(source: Source) -> Reported:
    """A score counts only if it was taken on what the checkpoint records as that split, decoded in the same way."""
    checkpoint = source.saved.checkpoint.folder
    for run in map(RunFolder, checkpoint.parents[:2]):
        results = run.read_results()
        if isinstance(results, dict) and run.path / str(results.get("checkpoint")) == checkpoint:
            recorded = source.saved.notes.get("data", {})
            hashes = {split: own for split, own in results.get("scored_on", {}).items() if own == recorded.get(split)}
            scores = {split: results["after"][split] for split in hashes}
            return Reported(run, scores, hashes, results.get("signature", {}))
    return Reported()


@torch.no_grad()
def check(source: Source, written: Written, folder: Path, data: Path | None, most: int) -> ExportCheck:
    """Compares on at most ``most`` examples of ``data``, or else of the run's own. Raises if the export is worse."""
    if reason := written.unchecked or ("" if most else "--clips is 0"):
        return ExportCheck(unchecked=reason)
    try:
        device = pick_device("auto")
    except InputError:  # a GPU that cannot be used; the check needs none
        device = pick_device("cpu")
    try:
        task, split = _with_data(source, data, device)
    except InputError as error:
        if data:
            raise
        log.info("%s\nTo check the export on other examples, name them with --data.", error)
        return ExportCheck(unchecked="the run's data cannot be read")
    batches = _sample(task, split, most)
    examples = [example for batch in batches for example in batch.examples]
    ours = _stored_predictions(task, split, examples, reported(source)) or _predictions(task, batches)
    log.info("Checking the export in %s, on %d %s examples.", written.program, len(examples), split)
    if written.open is None:
        load_weights(task.model, folder)
        comparisons = [_compare(task, ours, _predictions(task, batches))]
    else:
        comparisons = _in_program(task, written.open(device), examples, ours)
    rows = [[one.examples, f"{one.run:.1f}", f"{one.export:.1f}"] for one in comparisons]
    say(table([[task.metric.upper(), "the run", f"the export in {written.program}"], *rows], right=[1, 2]))
    if failed := [one for one in comparisons if not one.has_passed]:
        raise InputError(
            f"In {written.program}, the export does not give what the run reported: {task.metric.upper()} "
            f"{failed[0].export:.1f} against {failed[0].run:.1f} on {failed[0].examples}. Nothing was written.\n"
            "Try a more precise --dtype, or another --format. --clips 0 writes it all the same, marked as unchecked."
        )
    return ExportCheck(task.metric, comparisons)


def _with_data(source: Source, data: Path | None, device: torch.device) -> tuple[Task, str]:
    """The task with one held-out split, as it is run for the scores in results.json; and that split."""
    keys: dict[str, object] = {"cache.enabled": False, "data.batch_size": 1}  # so that single examples can be picked
    if data:
        # These two describe the files that the run was trained on.
        keys |= {f"data.{key}": None for key in ("columns", "root") if hasattr(source.config.data, key)}
        keys["data.test"] = str(data)
    config = changed(source.config, keys)
    split = "test" if config.data.test or "test" in source.saved.notes.get("data", {}) else "valid"
    task = load_task(config, source.saved.checkpoint.folder, source.recipe, [split], device)
    if not task.batch_count(split):
        raise InputError(f"There are no {split} examples.")
    return reporting(task, config), split


def _sample(task: Task, split: str, most: int) -> list[Batch[Any]]:
    """Evenly spaced among the split's batches, which go from long to short."""
    loaders = task.loaders(split)
    count = min(most, len(loaders))
    return [loaders[int((number + 0.5) * len(loaders) / count)](None) for number in range(count)]


def _stored_predictions(task: Task, split: str, examples: Sequence[Any], known: Reported) -> list[Prediction]:
    """The run's row for each example. Empty where they are gone or damaged, or of other data."""
    if known.run is None or known.hashes.get(split) != task.split_hash(split):
        return []

    def key(row: Prediction) -> str:
        return repr([row.get(name) for name in ("set", "id", "reference")])

    try:
        rows = known.run.read_predictions(split)
        by_key = {key(row): row for row in rows}
        return [by_key[key(task.row(example, ""))] for example in examples] if len(by_key) == len(rows) > 0 else []
    except (InputError, KeyError):
        return []


def _predictions(task: Task, batches: Sequence[Batch[Any]]) -> list[Prediction]:
    rows = []
    with progress("predicting", len(batches)) as update:
        for done, batch in enumerate(batches, 1):
            rows += task.score(batch)[1]
            update(done, "")
    return rows


def _in_program(task: Task, program: Program, examples: Sequence[Any], ours: Sequence[Prediction]) -> list[Comparison]:
    theirs = []
    with progress("checking", len(examples)) as update:
        for example, hypothesis in zip(examples, program.predict(examples), strict=True):
            theirs.append(task.row(example, hypothesis))
            update(len(theirs), "")
    comparisons = [_compare(task, ours, theirs)]
    has_timestamps = isinstance(task.network, WhisperModel) and task.network.has_timestamps
    if comparisons[0].has_passed and isinstance(program, LongForm) and has_timestamps:
        comparisons.append(_compare_joined(task, program, examples, ours))
    return comparisons


def _compare(task: Task, ours: Sequence[Prediction], theirs: Sequence[Prediction]) -> Comparison:
    """It fails if it is worse by more than the tolerance, and a paired bootstrap bears that out."""
    metric = task.scorer

    def badness(scores: Any) -> Any:
        # Past 100%, an error rate only measures how long a wrong text is.
        worst = 100 if metric.name in ("wer", "cer") else np.inf
        return -scores if metric.higher_is_better else np.minimum(scores, worst)

    drawn = bootstrap(metric, ours, theirs)
    low, _ = drawn.interval(badness(drawn.scores[:, 1]) - badness(drawn.scores[:, 0]))
    run, export = metric.of(ours), metric.of(theirs)
    is_worse = low > 0 and badness(export) - badness(run) > _TOLERANCE
    return Comparison(f"{len(ours)} example{'s' * (len(ours) > 1)}", run, export, not is_worse)


def _compare_joined(task: Task, program: LongForm, examples: Sequence[Any], ours: Sequence[Prediction]) -> Comparison:
    """The clips of one language as one recording, against the run's score on those clips."""
    language = examples[0].language
    alike = [index for index, example in enumerate(examples) if example.language == language]
    random.Random(0).shuffle(alike)
    ends = np.cumsum([examples[index].clip.seconds + _GAP / RATE for index in alike])
    indices = [index for index, end in zip(alike, ends, strict=True) if end <= _LONGEST_SECONDS]
    samples = np.concatenate([np.pad(read_example(examples[index]), (0, _GAP)) for index in indices])
    reference = " ".join(examples[index].text for index in indices)

    def error_rate(hypothesis: str) -> float:
        return task.scorer.of([{**ours[0], "reference": reference, "hypothesis": hypothesis}])

    def is_near(rate: float, wanted: float) -> bool:
        return min(rate, 100) <= _LONG_FACTOR * wanted + _LONG_POINTS

    label = f"{len(indices)} joined into {len(samples) / RATE:.0f} s"
    log.info("Transcribing %s.", label)
    export = error_rate(program.recording(samples, language))
    run = task.scorer.of([ours[index] for index in indices])
    if not is_near(export, run):  # the fault is the export's only if Frostline does better on that recording
        run = error_rate(_our_transcript(task.network, samples))
    return Comparison(label, run, export, is_near(export, run))


def _our_transcript(model: Any, samples: Samples) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        file = str(Path(scratch, "joined.wav"))
        soundfile.write(file, samples, RATE, subtype="FLOAT")
        segments, _ = model.decode_long_form(Prober().clip(file))
    return " ".join(segment.text for segment in segments)
