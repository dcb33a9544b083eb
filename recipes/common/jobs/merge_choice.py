"""Which of a run's checkpoints go into an average, and with which weights."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from ....core.averaging.merge_inputs import Input, cumulative_mean, open_checkpoint
from ....core.errors import InputError, some
from ....core.freezing.lora import split_adapters
from ....core.storage import store
from ....core.storage.retention import best_first
from ....core.storage.stored import Checkpoint
from ..cli.console import explain, print_error
from ..cli.overrides import spell, spell_hint
from ..run.folder import RunFolder
from ..run.trained import runs_to_average
from ..schema import MergeConfig


@dataclass(frozen=True)
class Choice:
    inputs: list[Input]
    shares: list[float]
    #: Gives the result its types, counters, config and tokenizer.
    newest: Input
    label: str


@dataclass
class MergeSweep(Callback):
    """For +experiment=average/sweep: gives Hydra's sweeper the merges that the run allows."""

    k: Sequence[int]
    alpha: Sequence[float]

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            merges = ",".join(map(spell, self._merges(config)))
        except (InputError, OSError) as error:  # Hydra would make a warning of it, and go on
            print_error(explain(error, spell_hint))
            raise SystemExit(1) from None
        config.hydra.sweeper.params = {**(config.hydra.sweeper.params or {}), "merge": merges}

    def _merges(self, config: DictConfig) -> list[dict[str, object]]:
        if not isinstance(config.get("run"), str) or "merge" not in config:
            raise InputError("+experiment=average/sweep is for average.py, with one run or sweep as run=RUN.")
        overrides: Any = OmegaConf.to_container(config.hydra.overrides.task)  # not interpolated
        if any(typed.lstrip("+").startswith("merge") for typed in overrides):
            raise InputError("+experiment=average/sweep chooses the merges. Leave it out, or leave out the merge keys.")
        run = RunFolder(runs_to_average(config)[0])
        if not store.list_checkpoints(run.checkpoints):
            fault = "has no checkpoints to average" if run.path.exists() else "does not exist"
            raise InputError(f"run: {run.path} {fault}. Name a training run.")
        if not (merges := [*self._of_checkpoints(run), *self._with_start(run)]):
            raise InputError(
                f"There is nothing to average. {_listing(run)}\n"
                "To keep more checkpoints, train with trainer.save_every and trainer.keep_last."
            )
        return merges

    def _of_checkpoints(self, run: RunFolder) -> Iterator[dict[str, object]]:
        """Each set of checkpoints once. A k for which too few are kept is lowered."""
        results = run.read_results()  # only they tell which scores are the best
        seen = set()
        for name in ("last", "best") if results else ("last",):
            kept = _kept(run, name, bool(results and results["higher_is_better"]))
            for steps in (frozenset(kept[:k]) for k in self.k):
                if len(steps) > 1 and steps not in seen:
                    seen.add(steps)
                    yield {"name": name, "k": len(steps)}
        with suppress(InputError):  # most runs have no cumulative mean, and a longer interval needs more checkpoints
            for k in sorted({1, *self.k}):
                interval(run, MergeConfig("interval", k))
                yield {"name": "interval", "k": k}

    def _with_start(self, run: RunFolder) -> list[dict[str, object]]:
        """A source of "" is the model's published weights."""
        source = (Checkpoint.open(run.last_checkpoint()).record(store.ORIGIN) or {}).get("source")
        has_start = source == "" or (source is not None and Path(source).exists())
        return [{"name": "wise", "alpha": alpha} for alpha in self.alpha if has_start]


def last_or_best(run: RunFolder, merge: MergeConfig, higher_is_better: bool) -> Choice:
    k = merge.k or 1
    if len(kept := _kept(run, merge.name, higher_is_better)) < k:
        raise InputError(
            f"Cannot average the {merge.name} {k} checkpoints. {_listing(run)}\nmerge.k can be at most {len(kept)}. "
            f"To keep more, train with trainer.keep_{merge.name} and trainer.save_every."
        )
    steps = sorted(kept[:k])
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


def _kept(run: RunFolder, name: str, higher_is_better: bool) -> list[int]:
    """The steps from the last or from the best on, up to the first whose checkpoint has been removed."""
    saved = _saved(run, with_interim=name == "best")
    ranked = best_first(saved, higher_is_better) if name == "best" else sorted(saved, reverse=True)
    return list(takewhile(lambda step: _exists(run, step), ranked))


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
