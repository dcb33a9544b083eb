"""What Hydra knows about the job in hand, and how the job ended."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import OmegaConf

from ..schema import WandbConfig
from .overrides import parse, spell


@dataclass(frozen=True)
class Job:
    task: str
    folder: Path
    #: True where the folder is named after the time, and so was not chosen by the user.
    timestamped: bool
    overrides: list[Override]
    sweep: Path | None
    number: int
    #: What the job gives the sweeper if it has no score. One that optimises would stop at NaN.
    no_score: float = math.nan
    #: True where a launcher's plugin runs it, which may queue it again in the same folder.
    is_launched: bool = False
    #: The preset that ``model=`` or the defaults chose.
    model_preset: str | None = None

    @classmethod
    def current(cls, task: str) -> "Job":
        hydra = HydraConfig.get()
        sweeping = hydra.mode == RunMode.MULTIRUN
        where = cast(dict[str, Any], OmegaConf.to_container(hydra.sweep if sweeping else hydra.run))
        # Unresolved, since these two are paths and may hold a "${".
        runtime = cast(dict[str, Any], OmegaConf.to_container(hydra.runtime))
        direction = str(hydra.sweeper.get("direction", "")).lower()
        return cls(
            task=task,
            folder=Path(runtime["output_dir"]),
            timestamped="${now:" in str(where["dir"]),
            overrides=_overrides(hydra),
            sweep=Path(runtime["cwd"], hydra.sweep.dir) if sweeping else None,
            number=hydra.job.num if sweeping else 0,
            no_score=math.nan if not direction else -math.inf if "max" in direction else math.inf,
            is_launched=runtime["choices"]["hydra/launcher"] != "basic",
            model_preset=runtime["choices"].get("model"),
        )

    def names(self, *keys: str) -> bool:
        """True if the command line sets any of ``keys``."""
        return any(override.key_or_group in keys for override in self.overrides)

    def unnamed(self, keys: Mapping[str, object]) -> dict[str, object]:
        return {key: value for key, value in keys.items() if not self.names(key)}

    def sweeps(self, key: str) -> bool:
        """True if the jobs of this sweep differ in ``key``, or in a group that holds it."""
        if self.sweep is None or not (self.sweep / "multirun.yaml").is_file():
            return False
        overrides = _overrides(OmegaConf.load(self.sweep / "multirun.yaml").hydra)
        return any(o.is_sweep_override() and f"{key}.".startswith(f"{o.key_or_group}.") for o in overrides)

    def settings(self) -> dict[str, str]:
        """As typed. The sweeper escapes each colon, which no selector needs."""
        return {o.key_or_group: (o.input_line or "").partition("=")[2].replace(r"\:", ":") for o in self.overrides}


def _overrides(hydra: Any) -> list[Override]:
    return list(_dotted(cast(list[str], OmegaConf.to_container(hydra.overrides.task))))  # not interpolated


def _dotted(overrides: Iterable[str]) -> Iterator[Override]:
    """Parsed, with ``trainer={epochs:1}`` as ``trainer.epochs=1``."""
    for override in filter(None, map(parse, overrides)):
        key, value = override.key_or_group, override.value()
        if "." not in key and isinstance(value, dict):
            yield from _dotted(f"{key}.{name}={spell(item)}" for name, item in value.items())
        else:
            yield override


@dataclass(frozen=True)
class JobResult:
    status: str
    results: dict[str, Any] | None = None
    exit_code: int = 0
    #: Where the job reported to, and so where its sweep's ranking goes.
    wandb: WandbConfig | None = None

    @property
    def score(self) -> float:
        """The validation score, or NaN for a job that has none."""
        valid = self.results["after"].get("valid") if self.results else None
        return float(valid[self.results["metric"]]) if self.results and valid else math.nan
