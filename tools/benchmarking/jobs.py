"""What is timed. Both sides get the same ``Spec``."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Job:
    title: str
    peer: str
    #: Repeats where the user names no number. The training jobs take minutes each.
    repeats: int = 3
    epochs: int = 0
    clips: int | None = None
    #: A demo's language, or "an4".
    corpus: str = "fr"
    #: None for the recipe's defaults. Each repeat is then another seed of ours, and another of the peer's ``rates``.
    window: str | None = "full"
    freeze: str = "encoder"
    rates: tuple[float, ...] = (1e-4,)
    #: LoRA on the attention projections of all that is not frozen.
    has_adapters: bool = False

    @property
    def language(self) -> str:
        return "en" if self.corpus == "an4" else self.corpus


_RATES = (3e-5, 1e-4, 1e-5)
_WITH_ADAPTERS: dict[str, Any] = {"epochs": 3, "clips": 400, "corpus": "an4", "window": None, "has_adapters": True}
_WITH_ADAPTERS["rates"] = (3e-3, 1e-3, 3e-4)
JOBS = {
    "french": Job("French prompts", "Seq2SeqTrainer", epochs=3, window=None, rates=_RATES),
    "spanish": Job("Spanish prompts", "Seq2SeqTrainer", epochs=3, corpus="es", window=None, rates=_RATES),
    "an4": Job("AN4", "Seq2SeqTrainer", epochs=3, clips=400, corpus="an4", window=None, rates=_RATES),
    "lora": Job("LoRA in the decoder", "peft", **_WITH_ADAPTERS),
    "lora_both": Job("LoRA in both halves", "peft", freeze="none", **_WITH_ADAPTERS),
    "full": Job("Fine-tuning, 30 s window", "Seq2SeqTrainer", epochs=10, clips=80),
    "sweep": Job("Four-rate sweep, 30 s window", "Seq2SeqTrainer", epochs=3, clips=80, rates=(2e-5, 5e-5, 1e-4, 2e-4)),
    "merge": Job("Averaging 8 checkpoints", "a running sum", repeats=7),
    "ema": Job("One EMA update", "AveragedModel", repeats=5),
}
BATCH = 8
WARMUP = 10
WEIGHT_DECAY = 0.01
CLIP = 1.0
RANK = 8
ALPHA = 16


@dataclass(frozen=True)
class Spec:
    job: str
    #: "prepare", "ours" or "peer".
    side: str
    #: "real", "generated" or "smoke".
    inputs: str
    #: What "prepare" fills, and an empty folder for this process alone.
    shared: str
    out: str
    device: str
    precision: str
    repeat: int = 0
    #: The folder of AN4's three manifests.
    an4: str = ""
    #: When its process was started, as time.time() has it.
    started: float = 0.0
