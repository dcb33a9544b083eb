"""Which of a run's checkpoints go into an average, and with which weights."""

import math
from dataclasses import dataclass

from ....core.averaging.merge_inputs import Input, cumulative_mean, open_checkpoint
from ....core.errors import InputError, some
from ....core.freezing.lora import split_adapters
from ....core.storage import store
from ....core.storage.retention import best_first
from ....core.storage.stored import Checkpoint
from ..run.folder import RunFolder
from ..schema import MergeConfig


@dataclass(frozen=True)
class Choice:
    inputs: list[Input]
    shares: list[float]
    #: Gives the result its types, counters, config and tokenizer.
    newest: Input
    label: str


def last_or_best(run: RunFolder, merge: MergeConfig, higher_is_better: bool) -> Choice:
    saved = _saved(run, with_interim=merge.name == "best")
    k = merge.k or 1
    ranked = best_first(saved, higher_is_better) if merge.name == "best" else sorted(saved, reverse=True)
    steps = sorted(ranked[:k])
    if len(steps) < k or not all(_exists(run, step) for step in steps):
        most = next((n for n, step in enumerate(ranked) if not _exists(run, step)), len(ranked))
        raise InputError(
            f"Cannot average the {merge.name} {k} checkpoints. {_listing(run)}\n"
            f"merge.k can be at most {most}. To keep more, train with trainer.keep_{merge.name} and trainer.save_every."
        )
    inputs = [open_checkpoint(store.step_folder(run.checkpoints, step)) for step in steps]
    return Choice(inputs, [1.0] * k, inputs[-1], f"the {merge.name} {k}: steps {', '.join(map(str, steps))}")


def interval(run: RunFolder, merge: MergeConfig) -> Choice:
    """The mean over the steps after one checkpoint up to another, from their two cumulative means."""
    saved = sorted(_saved(run))
    last = saved[-1] if merge.last is None else merge.last
    end, end_counts = _cumulative(run, last)
    earlier = [0, *(step for step in saved if step < last)]
    if merge.first is None and (merge.k or 1) > len(earlier):
        raise InputError(f"merge.k can be at most {len(earlier)} for an interval. {_listing(run)}")
    first = earlier[-(merge.k or 1)] if merge.first is None else merge.first
    if not 0 <= first < last or not end_counts["updates"]:
        raise InputError(f"No step was averaged after step {first} up to step {last}. {_listing(run)}")
    if first < end_counts["since"]:
        fault = f"The cumulative mean began at step {end_counts['since']}."
        raise InputError(f"{fault} Give merge.first that step or a later one.")
    inputs = [cumulative_mean(end)]
    shares = [float(end_counts["updates"])]
    if first > end_counts["since"]:
        start, start_counts = _cumulative(run, first)
        if start_counts["updates"] == end_counts["updates"]:
            raise InputError(f"No step was averaged after step {first} up to step {last}. Widen the interval.")
        if start_counts["updates"]:
            inputs = [cumulative_mean(start), *inputs]
            shares = [-float(start_counts["updates"]), *shares]
    return Choice(inputs, shares, end, f"the {sum(shares):.0f} averaged steps after step {first} up to step {last}")


def _saved(run: RunFolder, with_interim: bool = False) -> dict[int, float]:
    """Every checkpoint that the run has made, also those it has removed, with its score."""
    stored = Checkpoint.open(run.last_checkpoint())
    progress = stored.unpacked(stored.state).get("progress", {})
    left_out = () if with_interim else progress.get("interim", ())
    saved = {step: score for step, score in progress.get("saved", {}).items() if step not in left_out}
    return saved or {stored.step: math.nan}


def _exists(run: RunFolder, step: int) -> bool:
    return store.step_folder(run.checkpoints, step).is_dir()


def _listing(run: RunFolder) -> str:
    return f"{run.path} has: {some((folder.name for folder in store.list_checkpoints(run.checkpoints)), 30)}."


def _cumulative(run: RunFolder, step: int) -> tuple[Input, dict[str, int]]:
    if not _exists(run, step):
        fault = f"The interval needs the checkpoint of step {step}."
        raise InputError(f"{fault} {_listing(run)}\nSet merge.first to one of them.")
    source = open_checkpoint(store.step_folder(run.checkpoints, step))
    counts = source.stored.average if source.stored else None
    if counts is None or counts["kind"] != "cumulative":
        raise InputError(
            f"merge=interval needs a run trained with average=cumulative, and {source.path} is not of one."
        )
    if split_adapters(source.entries)[1]:
        raise InputError("merge=interval cannot average adapters' updates. Use merge=last, with trainer.save_every.")
    return source, dict(counts)
