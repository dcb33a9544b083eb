"""A key on the command line that would have no effect is refused: the run would not be the one that was meant."""

from collections.abc import Iterator
from typing import NamedTuple

from ....core.errors import InputError
from ..cli.job import Job
from ..schema import Config

#: The kind of running average that uses each key. The other keys serve all kinds.
_AVERAGE_USERS = {"decay": "ema", "warmup": "ema", "window": "window"}


class _Idle(NamedTuple):
    keys: list[str]
    #: The keys whose values leave those without effect.
    causes: list[str]
    way_out: str


def refuse_idle_keys(config: Config, job: Job) -> None:
    """A sweep may cross a key with runs that have no use for it, if it also varies what makes them so."""
    for idle in _idle_keys(config):
        named = [key for key in idle.keys if job.names(key) and job.settings()[key] not in ("null", "[]")]
        if named and not any(map(job.sweeps, idle.causes)):
            raise InputError(f"{named[0]} would have no effect. {idle.way_out}")


def _idle_keys(config: Config) -> Iterator[_Idle]:
    for key, kind in _AVERAGE_USERS.items():
        if config.average.name != kind:
            yield _Idle([f"average.{key}"], ["average.name"], f"It is for average={kind}.")
    if config.average.name == "none":
        keys = ["average.start", "average.every", "average.offload"]
        yield _Idle(keys, ["average.name"], "Add average=ema, window or cumulative.")
    if config.adapter.name == "none":
        keys = ["adapter.match", "adapter.rank", "adapter.alpha", "adapter.lr"]
        yield _Idle(keys, ["adapter.name"], "Add +adapter=lora.")
    if not (config.freeze.rules or config.freeze.patterns):
        way_out = "Nothing is frozen: add +freeze=encoder, say."
        yield _Idle(["freeze.until", "freeze.keep"], ["freeze.rules", "freeze.patterns"], way_out)
    for key, default in {"model.lr": config.model.lr, "adapter.lr": config.adapter.lr}.items():
        if config.optim["lr"] != default:
            way_out = f"It is only a default, and here optim.lr is {config.optim['lr']}. Set optim.lr."
            yield _Idle([key], ["adapter.name", "optim.name", "optim.lr"], way_out)
