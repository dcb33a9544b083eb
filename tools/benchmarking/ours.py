"""Frostline's side. Training goes through the recipe's own command line, with a cold cache."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from torch import nn

from ...core import InputError, RunningAverage, freeze, merge
from ...recipes.asr import train as recipe
from ...recipes.asr.scoring import error_rates, error_totals
from ...recipes.asr.whisper.exported import TransformersWhisper
from ...recipes.common.models.exports import load_model
from ...recipes.common.schema import SPLITS
from .. import export
from .inputs import examples
from .jobs import ALPHA, BATCH, CLIP, JOBS, RANK, WARMUP, WEIGHT_DECAY, Spec


def train(spec: Spec) -> dict[str, float]:
    job = JOBS[spec.job]
    out = Path(spec.out)
    settings: dict[str, object] = {f"data.{split}": Path(spec.shared, f"{split}.jsonl") for split in SPLITS}
    settings |= {
        "model.name": Path(spec.shared, "model"),
        "freeze": f"[{job.freeze}]",
        "data.language": job.language,
        "data.batch_size": BATCH,
        "data.restyle": False,  # both sides learn the same text
        "trainer.epochs": job.epochs,
        "trainer.device": spec.device,
        "trainer.precision": spec.precision,
        "cache.dir": out / "cache",
        "wandb.mode": "disabled",
    }
    settings |= {"adapter": "lora", "adapter.rank": RANK, "adapter.alpha": ALPHA} if job.has_adapters else {}
    return _with_defaults(spec, settings) if job.window is None else _as_the_peer(spec, settings)


def _with_defaults(spec: Spec, settings: dict[str, object]) -> dict[str, float]:
    run = Path(spec.out, "run")
    _run(settings | {"seed": spec.repeat, "hydra.run.dir": run})
    command_seconds = time.time() - spec.started
    with tempfile.TemporaryDirectory() as exported:
        if export.command([str(run), "--out", exported, "--clips", "0"]):
            raise InputError("The export failed.")
        clips, texts = zip(*examples(spec, "valid", "test"), strict=True)
        program = TransformersWhisper(Path(exported), load_model(Path(exported)).to(spec.device))
        wer = error_rates(error_totals(texts, list(program.clips(clips))))["wer"]
    seconds = json.loads((run / "results.json").read_text())["train_seconds"]
    return {"seconds": seconds, "command_seconds": command_seconds, "wer": wer}


def _as_the_peer(spec: Spec, settings: dict[str, object]) -> dict[str, float]:
    job = JOBS[spec.job]
    same_maths = {
        "model.window": job.window,
        "model.long_audio": False,
        "model.embedding_rows": "all",
        "optim.lr": ",".join(map(str, job.rates)),
        "optim.weight_decay": WEIGHT_DECAY,
        "schedule.warmup": WARMUP,
        "trainer.clip": CLIP,
        "trainer.keep_last": job.epochs,
        "trainer.validate_every": 10**9,
        "hydra.sweep.dir": Path(spec.out, "runs"),
    }
    _run(settings | same_maths, "-m")
    results = [json.loads(file.read_text()) for file in Path(spec.out).glob("runs/*/results.json")]
    best = min(results, key=lambda found: found["after"]["valid"]["wer"])
    return {"seconds": sum(found["train_seconds"] for found in results), "wer": best["after"]["test"]["wer"]}


def _run(settings: dict[str, object], *flags: str) -> None:
    if recipe.command([*flags, *(f"{key}={value}" for key, value in settings.items())]):
        raise InputError("The recipe failed.")


def average_files(files: list[Path], out: Path) -> None:
    merge(files, out)


def ema_update(model: nn.Module, decay: float) -> Callable[[], None]:
    freeze(model, "encoder")
    return RunningAverage(model, decay).update
