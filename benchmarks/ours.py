"""Frostline's side of a training job: the recipe's own command line, with a cold cache."""

import json
import tempfile
import time
from pathlib import Path

from ..core import InputError
from ..recipes.asr import train as recipe
from ..recipes.asr.scoring import error_rates, error_totals
from ..recipes.asr.whisper.exported import TransformersWhisper
from ..recipes.common.schema import SPLITS
from ..tools import export
from .inputs import examples
from .jobs import ALPHA, BATCH, CLIP, RANK, WARMUP, WEIGHT_DECAY, Spec


def train(spec: Spec) -> dict[str, float]:
    job = spec.job
    settings: dict[str, object] = {f"data.{split}": spec.manifest(split) for split in SPLITS}
    settings |= {
        "model.name": spec.model,
        "freeze": f"[{job.freeze}]",
        "data.language": job.language,
        "data.batch_size": BATCH,
        "data.restyle": False,  # both sides learn the same text
        "trainer.epochs": job.epochs,
        "trainer.device": spec.device,
        "trainer.precision": spec.precision,
        "cache.dir": Path(spec.out, "cache"),
        "wandb.mode": "disabled",
    }
    settings |= {"adapter": "lora", "adapter.rank": RANK, "adapter.alpha": ALPHA} if job.has_adapters else {}
    if job.window is None:
        _run(settings | {"seed": spec.repeat, "hydra.run.dir": Path(spec.out, "run")})
        seconds = json.loads(Path(spec.out, "run/results.json").read_text())["train_seconds"]
        return {"seconds": seconds, "command_seconds": time.time() - spec.started}
    as_the_peer = {
        "model.window": job.window,
        "model.long_audio": False,
        "model.embedding_rows": "all",
        "optim.lr": ",".join(map(str, job.rates)),
        "optim.weight_decay": WEIGHT_DECAY,
        "schedule": "linear",
        "schedule.warmup": WARMUP,
        "trainer.clip": CLIP,
        "trainer.keep_last": job.epochs,
        "trainer.validate_every": 10**9,
        "hydra.sweep.dir": Path(spec.out, "runs"),
    }
    _run(settings | as_the_peer, "-m")
    results = [json.loads(file.read_text()) for file in Path(spec.out).glob("runs/*/results.json")]
    best = min(results, key=lambda found: found["after"]["valid"]["wer"])
    return {"seconds": sum(found["train_seconds"] for found in results), "wer": best["after"]["test"]["wer"]}


def exported_wer(spec: Spec) -> float:
    """Of a run with the defaults, as transformers scores its export on valid and test together."""
    from transformers import WhisperForConditionalGeneration

    with tempfile.TemporaryDirectory() as folder:
        if export.command([str(Path(spec.out, "run")), "--out", folder, "--clips", "0"]):
            raise InputError("The export failed.")
        model = WhisperForConditionalGeneration.from_pretrained(folder, dtype="float32").to(spec.device)
        clips, texts = zip(*examples(spec, "valid", "test"), strict=True)
        return error_rates(error_totals(texts, list(TransformersWhisper(Path(folder), model).clips(clips))))["wer"]


def _run(settings: dict[str, object], *flags: str) -> None:
    if recipe.command([*flags, *(f"{key}={value}" for key, value in settings.items())]):
        raise InputError("The recipe failed.")
