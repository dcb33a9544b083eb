"""Runs and sweeps, read back from their folders."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ....core.storage import store
from ..cli.keys import flatten, keys_of
from ..config.saved import read_config
from ..config.values import to_config
from ..data.corpus import Corpus
from ..recipe import Recipe
from ..scoring import Metric
from .comparing import paired
from .folder import RunFolder

#: The keys that each way of merging reads.
MERGE_KEYS = {"last": ["k"], "best": ["k"], "interval": ["k", "first", "last"], "soup": ["k"], "wise": ["alpha"]}
_NOT_SETTINGS = ("resume", "dry_run", "trainer.stop_at")


@dataclass(frozen=True, eq=False)
class Run:
    """One model that a run has scored."""

    name: str
    folder: RunFolder
    #: Empty for a job that failed before it started.
    config: Mapping[str, Any]
    #: Empty for a job that has not finished.
    results: Mapping[str, Any]
    #: Its key in ``results``: "after" is the run's result, "before" its starting model, and "plain" the result of
    #: the run that an average was made from.
    model: str = "after"

    @property
    def before(self) -> "Run":
        return replace(self, name="the starting model", model="before")

    @property
    def plain(self) -> "Run":
        config = {key: value for key, value in self.config.items() if key != "merge"}
        return replace(self, name="the plain run", config=config, model="plain")

    @property
    def label(self) -> str:
        return f"run {self.name}" if self.model == "after" else self.name

    @property
    def is_average(self) -> bool:
        """False for a merge that is one checkpoint again, as with k=1."""
        merge = self.results.get("merge") if self.model == "after" else None
        return bool(merge and (merge["name"] == "interval" or sum(one["weight"] != 0 for one in merge["inputs"]) > 1))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The config as dotted keys, for telling runs apart."""
        config = dict(self.config)
        if freeze := config.get("freeze"):
            config["freeze"] = freeze | {"rules": ", ".join(_rule(*item) for item in freeze["rules"].items()) or "none"}
        if merge := config.get("merge"):
            config["merge"] = {key: merge[key] for key in ("name", *MERGE_KEYS[merge["name"]])}
        return {key: value for key, value in flatten(config).items() if key not in _NOT_SETTINGS}

    def score(self, split: str) -> float | None:
        score: float = (self.results.get(self.model) or {}).get(split, {}).get(self.results.get("metric"), math.nan)
        return None if math.isnan(score) else score

    def predictions(self, split: str) -> list[dict[str, Any]]:
        rows = [] if self.score(split) is None else self.folder.read_predictions(split, self.model)
        return [row for row in rows if "hypothesis" in row]

    def metric(self, recipes: Iterable[Recipe]) -> Metric | None:
        """That of whichever task made the results. No model is built for it."""
        for recipe in recipes if self.results else ():
            config = recipe.schema()
            with suppress(InputError):  # another task's config
                own = {key: value for key, value in self.config.items() if key in keys_of(recipe.schema)}
                config = to_config(recipe.schema, own)
            if metric := recipe.metric(config, Corpus()).as_in(self.results):
                return metric
        return None

    def mismatch(self, other: "Run", split: str) -> str:
        """A sentence on why the two scores on that split cannot be compared. Empty if they can."""
        both = f"{self.label} and {other.label} were scored"
        if any(self.results.get(key) != other.results.get(key) for key in ("metric", "signature")):
            return f"{both} by different measures."
        hashes = {run.results.get("scored_on", {}).get(split, "") for run in (self, other)}
        if (ones := self.predictions(split)) and (others := other.predictions(split)):
            if not (shared := len(paired(ones, others))) == len(ones) == len(others):
                return f"{both} on different examples: {shared} of their {len(ones)} and {len(others)} are shared."
            # A hash begins with the examples and the search, and runs may well differ in their search.
            hashes = {own.partition("+")[2] for own in hashes}
        return f"{both} on different examples: their content differs." if len(hashes - {""}) > 1 else ""


def read_run(name: str, path: Path) -> Run:
    folder = RunFolder(path)
    results = folder.read_results()
    if results is None and folder.results.exists():
        raise InputError(f"{folder.results} is damaged. Resume the run, or repeat the job, to make it again.")
    if results is not None and not {"metric", "higher_is_better", "before", "after"} <= set(results):
        raise InputError(f"{folder.results} is not the results file of a Frostline run.")
    return Run(name, folder, read_config(folder.config) if folder.config.is_file() else {}, results or {})


def is_sweep(folder: Path) -> bool:
    """Hydra's own sweeper leaves the first file, and those that optimise leave the second."""
    return any((folder / name).is_file() for name in ("multirun.yaml", "optimization_results.yaml"))


def read_jobs(folder: Path, prefix: str = "") -> list[Run]:
    """The runs in a folder, by number. A sweep's may lie deeper, and may have failed before they wrote anything."""

    def within(parent: Path) -> Iterator[Path]:
        for child in sorted(parent.glob("*/"), key=lambda child: (len(child.name), child.name)):
            if child.name == "wandb" or is_sweep(child) or store.is_checkpoint(child):
                continue
            if RunFolder(child).config.is_file():
                yield child
            elif is_sweep(folder):
                yield from list(within(child)) or ([child] if child.name.isdigit() else [])

    return [read_run(prefix + job.relative_to(folder).as_posix(), job) for job in within(folder)]


def differing_keys(runs: Sequence[Run]) -> list[str]:
    started = [run.settings for run in runs if run.settings and run.model == "after"]
    keys = dict.fromkeys(key for settings in started for key in settings)
    return [key for key in keys if len({repr(settings.get(key)) for settings in started}) > 1]


def _rule(name: str, rule: Mapping[str, Any]) -> str:
    """A preset by its name, and whatever else is set on it."""
    usual = {"match": [name], "tied": "freeze", "gradual": name == "gradual"}
    extras = [f"{key} {value}" for key, value in rule.items() if value and value != usual.get(key)]
    return f"{name} ({', '.join(extras)})" if extras else name
