"""A key on the command line that would have no effect is refused: the run would not be the one that was meant."""

from collections.abc import Iterator

from ....core.errors import InputError
from ..cli.job import Job
from ..schema import Config

#: The kind of running average that uses each key. The other keys serve all kinds.
_AVERAGE_USERS = {"degree": "polynomial", "decay": "ema", "warmup": "ema", "window": "window"}


def refuse_idle_keys(config: Config, job: Job) -> None:
    """A sweep may cross a key with runs that have no use for it, if it also varies what makes them so."""
    for keys, causes, way_out in _idle_keys(config):
        named = [key for key in keys if job.settings().get(key, "null") not in ("null", "[]")]
        if named and not any(map(job.sweeps, causes)):
            raise InputError(f"{named[0]} would have no effect. {way_out}")


def _idle_keys(config: Config) -> Iterator[tuple[list[str], list[str], str]]:
    """Keys without effect, the keys whose values make them so, and the way out."""
    average = config.average_kind()
    causes = ["average.name", "schedule.name"]
    for key, kind in _AVERAGE_USERS.items():
        if average != kind:
            yield [f"average.{key}"], causes, f"It is for average={kind}."
    if average == "none":
        keys = ["average.start", "average.every", "average.offload"]
        yield keys, causes, "Add average=polynomial, ema, window or cumulative."
    if config.schedule.name == "constant":
        yield ["schedule.floor"], ["schedule.name"], "The learning rate is constant. For a decay, add schedule=linear."
    if config.adapter.name == "none":
        yield ["adapter.match", "adapter.rank", "adapter.alpha", "adapter.lr"], ["adapter.name"], "Add +adapter=lora."
    if not (config.freeze.rules or config.freeze.patterns):
        way_out = "Nothing is frozen: add +freeze=encoder, say."
        yield ["freeze.until", "freeze.keep"], ["freeze.rules", "freeze.patterns"], way_out
    for key, default in {"model.lr": config.model.lr, "adapter.lr": config.adapter.lr}.items():
        if config.optim["lr"] != default:
            way_out = f"It is only a default, and here optim.lr is {config.optim['lr']}. Set optim.lr."
            yield [key], ["adapter.name", "optim.name", "optim.lr"], way_out
