"""The check of an export: the program that it is for must give what the run reported, within noise."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core import InputError, load_weights
from ...core.training.ranks import pick_device
from ...core.training.task import Prediction
from ...recipes.common.cli.console import progress, say, table
from ...recipes.common.config.values import changed
from ...recipes.common.jobs.infer import load_task
from ...recipes.common.models.base import Batch, Program, Published
from ...recipes.common.models.exports import Comparison, Written
from ...recipes.common.run.folder import RunFolder
from ...recipes.common.run.results import reporting
from ...recipes.common.scoring import bootstrap
from ...recipes.common.task import Task
from .formats import Source

log = logging.getLogger(__name__)

#: Points of the metric. Programs round and search differently, which no number of examples averages out.
_TOLERANCE = 2.0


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
def check(
    source: Source, written: Written, published: Published | None, folder: Path, data: Path | None, most: int
) -> ExportCheck:
    """Compares on at most ``most`` examples of ``data``, or else of the run's own. Raises if the export is worse."""
    if published and not written.open:
        return ExportCheck(unchecked="Frostline does not know how transformers runs this task")
    if written.package and not find_spec(written.package):
        return ExportCheck(unchecked=f"the check needs another package (pip install {written.package})")
    try:
        device = pick_device("auto" if most else "cpu")
    except InputError:  # a GPU that cannot be used; the check needs none
        device = pick_device("cpu")
    with _running_in(written.program):  # an export that does not even load is of no use, checked or not
        program = written.open(device) if written.open else None
    if not most:
        return ExportCheck(unchecked="--clips is 0")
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
    if program is None:
        load_weights(task.model, folder)
        comparisons = [_compare(task, ours, _predictions(task, batches))]
    else:
        with _running_in(written.program):
            comparisons = [_compare(task, ours, _in_program(task, program, examples))]
            if comparisons[0].has_passed and published and published.compare:
                comparisons.append(published.compare(task, program, examples, ours))
    rows = [[one.examples, f"{one.run:.1f}", f"{one.export:.1f}"] for one in comparisons]
    say(table([[task.metric.upper(), "the run", f"the export in {written.program}"], *rows], right=[1, 2]))
    if failed := [one for one in comparisons if not one.has_passed]:
        raise InputError(
            f"In {written.program}, the export does not give what the run reported: {task.metric.upper()} "
            f"{failed[0].export:.1f} against {failed[0].run:.1f} on {failed[0].examples}. Nothing was written.\n"
            "Try a more precise --dtype, or another --format. --clips 0 writes it all the same, marked as unchecked."
        )
    return ExportCheck(task.metric, comparisons)


@contextmanager
def _running_in(program: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # other programs' failures have no common base
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"{program} cannot run the export, so nothing was written: {type(error).__name__}: {reason}\n"
            "Choose another --format; frostline takes any model."
        ) from None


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


def _in_program(task: Task, program: Program, examples: Sequence[Any]) -> list[Prediction]:
    rows = []
    with progress("checking", len(examples)) as update:
        for example, hypothesis in zip(examples, program.predict(examples), strict=True):
            rows.append(task.row(example, hypothesis))
            update(len(rows), "")
    return rows


def _compare(task: Task, ours: Sequence[Prediction], theirs: Sequence[Prediction]) -> Comparison:
    """It fails if it is worse by more than the tolerance, and a paired bootstrap bears that out."""
    metric = task.scorer

    def badness(scores: Any) -> Any:
        return -scores if metric.higher_is_better else np.minimum(scores, metric.useless)

    drawn = bootstrap(metric, ours, theirs)
    low, _ = drawn.interval(badness(drawn.scores[:, 1]) - badness(drawn.scores[:, 0]))
    run, export = metric.of(ours), metric.of(theirs)
    is_worse = low > 0 and badness(export) - badness(run) > _TOLERANCE
    return Comparison(f"{len(ours)} example{'s' * (len(ours) > 1)}", run, export, not is_worse)
