"""Frostline's side. Training goes through the recipe's own command line, with a cold cache."""

import json
from collections.abc import Callable
from pathlib import Path

from torch import nn

from ...core import InputError, RunningAverage, freeze, merge
from ...recipes.asr import train as recipe
from .inputs import LANGUAGE
from .jobs import BATCH, CLIP, JOBS, WARMUP, WEIGHT_DECAY, Spec


def train(spec: Spec) -> dict[str, float]:
    job = JOBS[spec.job]
    shared = Path(spec.shared)
    out = Path(spec.out)
    settings = {f"data.{split}": shared / f"{split}.jsonl" for split in ("train", "valid", "test")} | {
        "model.name": shared / "model",
        "model.window": job.window,
        "freeze": f"[{job.freeze}]",
        "data.language": LANGUAGE,
        "data.batch_size": BATCH,
        "optim.lr": ",".join(map(str, job.rates)),
        "optim.weight_decay": WEIGHT_DECAY,
        "schedule.warmup": WARMUP,
        "trainer.clip": CLIP,
        "trainer.epochs": job.epochs,
        "trainer.keep_last": job.epochs,
        "trainer.validate_every": 10**9,
        "trainer.device": spec.device,
        "trainer.precision": spec.precision,
        "cache.dir": out / "cache",
        "wandb.mode": "disabled",
        "hydra.sweep.dir": out / "runs",
    }
    if recipe.command(["-m", *(f"{key}={value}" for key, value in settings.items())]):
        raise InputError("The recipe failed.")
    results = [json.loads(file.read_text()) for file in out.glob("runs/*/results.json")]
    best = min(results, key=lambda found: found["after"]["valid"]["wer"])
    return {"seconds": sum(found["train_seconds"] for found in results), "wer": best["after"]["test"]["wer"]}


def average_files(files: list[Path], out: Path) -> None:
    merge(files, out)


def ema_update(model: nn.Module, decay: float) -> Callable[[], None]:
    freeze(model, "encoder")
    return RunningAverage(model, decay).update
