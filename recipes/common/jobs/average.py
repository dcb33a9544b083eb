"""One averaging job: pick the inputs, merge them, and score the result."""

import json
import logging
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ....core import InputError, load_weights, save_checkpoint
from ....core.averaging.adapters import without_adapters
from ....core.averaging.merge_inputs import align, check_related, open_checkpoint
from ....core.averaging.merging import write_mean
from ....core.errors import some
from ....core.storage.stored import Checkpoint
from ....core.training.evaluation import Evaluation
from ..cli.commands import report_command, shortest_path
from ..cli.console import say
from ..cli.job import Job, JobResult
from ..cli.keys import flatten
from ..cli.summary import averaging_summary
from ..config import settings
from ..config.saved import CONFIG, NOTES, SourceRun, to_yaml
from ..recipe import Recipe
from ..run import starting_weights
from ..run.folder import RunFolder
from ..run.origin import JobSpec
from ..run.results import (
    Evaluations,
    changes,
    is_better,
    predictions_in,
    record_scores,
    reporting,
    score,
    scored_splits,
    scores_in,
    scoring_settings,
    stored_evaluations,
    with_sets,
)
from ..run.workspace import workspace
from ..schema import SPLITS
from ..task import Task
from . import merge_choice
from .infer import load_task
from .memory import advice_on_memory
from .merge_choice import Choice

log = logging.getLogger(__name__)

#: Like a schema's ``training_keys``, these shape training and not what the weights mean.
_FREE_IN_A_SOUP = ("model.name", "model.lr", "model.dropout", "model.layerdrop", "model.label_smoothing")


def average(origin: JobSpec, runs: list[RunFolder], job: Job, recipe: Recipe) -> JobResult:
    config = origin.config
    with (
        workspace(origin, job) as (device, tracker),
        advice_on_memory(config),
        tempfile.TemporaryDirectory() as scratch,
    ):
        if config.keymap.skip:
            raise InputError("keymap.skip has no effect on an average, which covers every tensor.")
        task = load_task(config, runs[0].last_checkpoint(), recipe, SPLITS, device)
        work = _Averaging(config, reporting(task, config), runs, Path(scratch), settings.renames(config.keymap))
        say("\n".join(work.task.describe()))
        choice, run = work.choose()
        say(f"Average of {choice.label}\n")
        if config.dry_run:
            return JobResult("dry run")

        task = work.task
        before, plain = work.scores_of(run)
        folder = origin.folder
        text = to_yaml(config)
        newest = SourceRun.open(choice.newest.path)
        notes = {**(newest.notes if newest else {}), "recipe": recipe.name}
        files = {CONFIG: text.encode(), NOTES: json.dumps(notes).encode()}
        write_mean(choice.inputs, choice.shares, choice.newest, folder.averaged, work.rename, files)
        folder.write_config(text)
        tracker.start(config)
        load_weights(task.model, folder.averaged)
        after = with_sets(task, {split: score(task, split, config.trainer.precision) for split in scored_splits(task)})
        merged = Checkpoint.open(folder.averaged)
        own: dict[str, Any] = {"steps": merged.step, "checkpoint": folder.averaged.name}
        own["merge"] = asdict(config.merge) | {"inputs": merged.inputs}
        final = run.final_checkpoint()
        own["plain_run"] = {
            "folder": str(run.path),
            "checkpoint": final.relative_to(run.path).as_posix(),
            "steps": Checkpoint.open(final).step,
        }
        own |= {"plain": scores_in(plain), "change_from_plain": changes(task, after, plain)}
        folder.write_predictions(predictions_in(plain), "plain")
        results = record_scores(folder, tracker, task, after, before, own)
        say(f"{averaging_summary(results)}\nWeights: {shortest_path(folder.averaged)}")
        if job.sweep is None:
            say(f"Next: {report_command(folder.path)}")
        return JobResult("finished", results)


@dataclass
class _Averaging:
    config: Any
    task: Task
    runs: list[RunFolder]
    scratch: Path
    rename: Mapping[str, str]

    def score(self, split: str) -> Evaluation:
        return score(self.task, split, self.config.trainer.precision)

    def choose(self) -> tuple[Choice, RunFolder]:
        """What to merge, and the plain run to beat, which for a soup is its best."""
        merge = self.config.merge
        run = self.runs[0]
        if merge.name == "soup":
            return self._soup()
        if merge.name == "wise":
            return self._wise(run), run
        if merge.name == "interval":
            choice = merge_choice.interval(run, merge)
        else:
            choice = merge_choice.last_or_best(run, merge, self.task.higher_is_better)
        check_related(choice.inputs)
        return choice, run

    def scores_of(self, run: RunFolder) -> tuple[Evaluations, Evaluations]:
        """Those of the run's starting model, and of its result.

        If the run took them on other data or otherwise, the first are left out and the second are worked out again.
        """
        final = run.final_checkpoint()
        results = run.read_results() or {}
        data = {split: self.task.split_hash(split) for split in scored_splits(self.task)}
        wanted = {"checkpoint": final.relative_to(run.path).as_posix(), "scored_on": data}
        wanted["scored_with"] = scoring_settings(self.config)
        if all(results.get(key) == value for key, value in wanted.items()):
            before = stored_evaluations(run, results["before"] or {}, "before")
            return before, stored_evaluations(run, results["after"], "after")
        load_weights(self.task.model, final)
        return {}, with_sets(self.task, {split: self.score(split) for split in data})

    def _soup(self) -> tuple[Choice, RunFolder]:
        """From the best run down, each joins the mean if that makes it no worse on valid."""
        inputs = [open_checkpoint(run.final_checkpoint()) for run in self.runs]
        check_related(inputs)
        align([without_adapters(source) for source in inputs], self.rename)
        first, *rest = (flatten(starting_weights.config_of(source.path) or {}) for source in inputs)
        free = {*_FREE_IN_A_SOUP, *self.config.training_keys()} - {*self.config.inference_keys()}
        for key in first:
            is_fixed = key.endswith("language") or (key.startswith("model.") and key not in free)
            if is_fixed and (values := {str(other.get(key)) for other in rest} - {str(first[key])}):
                fault = f"These runs differ in {key} ({first[key]}, {some(values)})."
                raise InputError(f"{fault} List only runs that agree.")
        if self.config.dry_run:
            return Choice(inputs, [], inputs[0], f"a greedy choice among {len(inputs)} runs"), self.runs[0]

        def taste(indices: list[int]) -> Evaluation:
            members = [inputs[index] for index in indices]
            write_mean(members, [1.0] * len(members), members[0], self.scratch / "soup", self.rename)
            load_weights(self.task.model, self.scratch / "soup")
            return self.score("valid")

        metric = self.task.metric
        sign = -1 if self.task.higher_is_better else 1
        alone = [taste([index]) for index in range(len(inputs))]
        best, *others = sorted(range(len(inputs)), key=lambda index: sign * alone[index].scores[metric])
        chosen = [best]
        standing = alone[best]
        log.info("Soup: %s alone scores %.2f", self.runs[best].path, standing.scores[metric])
        for index in others:
            if len(chosen) == self.config.merge.k:
                break
            trial = taste([*chosen, index])
            if keep := not is_better(self.task, standing, trial):
                chosen = [*chosen, index]
                standing = trial
            verdict = "kept" if keep else "left out"
            log.info("Soup: with %s %.2f, %s", self.runs[index].path, trial.scores[metric], verdict)
        label = f"{len(chosen)} of {len(inputs)} runs: {', '.join(self.runs[index].path.name for index in chosen)}"
        return Choice([inputs[index] for index in chosen], [1.0] * len(chosen), inputs[best], label), self.runs[best]

    def _wise(self, run: RunFolder) -> Choice:
        tuned = open_checkpoint(run.final_checkpoint())
        alpha = self.config.merge.alpha
        # A layer that started afresh has nothing to blend with, and keeps its fine-tuned weights.
        load_weights(self.task.model, tuned.path)
        source, record = starting_weights.reload(self.task.network, Checkpoint.open(tuned.path), "merge=wise")
        start = replace(open_checkpoint(save_checkpoint(self.scratch / "start", self.task.model)), path=source)
        label = f"{1 - alpha:g} of {record['name']} and {alpha:g} of the run"
        return Choice([start, tuned], [1 - alpha, alpha], tuned, label)
