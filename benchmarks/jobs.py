"""What is timed. Both sides get the same ``Spec``."""

from dataclasses import dataclass, replace
from pathlib import Path

TINY = "openai/whisper-tiny"
TURBO = "openai/whisper-large-v3-turbo"
BATCH = 8
WARMUP = 10
WEIGHT_DECAY = 0.01
CLIP = 1.0
RANK = 8
ALPHA = 16


@dataclass(frozen=True)
class Job:
    title: str
    peer: str = "Seq2SeqTrainer"
    #: Repeats where the user names no number. The training jobs take minutes each.
    repeats: int = 3
    #: 0 for a job that does not train.
    epochs: int = 3
    #: So many training clips: AN4's first, and a random sample of any other corpus.
    clips: int | None = None
    #: A demo's language, or "an4".
    corpus: str = "fr"
    model: str = TINY
    #: None for the recipe's defaults. Each repeat is then another seed of ours, and another of the peer's ``rates``.
    window: str | None = None
    freeze: str = "encoder"
    rates: tuple[float, ...] = (3e-5, 1e-4, 1e-5)
    #: LoRA on the attention projections of all that is not frozen.
    has_adapters: bool = False

    @property
    def language(self) -> str:
        return "en" if self.corpus == "an4" else self.corpus


_TURBO = Job("Turbo, French prompts", repeats=1, clips=128, model=TURBO, rates=(1e-5,))
_LORA = Job("LoRA in the decoder", "peft", clips=400, corpus="an4", rates=(3e-3, 1e-3, 3e-4), has_adapters=True)
JOBS = {
    "turbo": _TURBO,
    "turbo_lora": replace(_TURBO, title="Turbo, LoRA in the decoder", peer="peft", rates=(1e-3,), has_adapters=True),
    "french": Job("French prompts"),
    "spanish": Job("Spanish prompts", corpus="es"),
    "an4": Job("AN4", clips=400, corpus="an4"),
    "lora": _LORA,
    "lora_both": replace(_LORA, title="LoRA in both halves", freeze="none"),
    "full": Job("Fine-tuning, 30 s window", epochs=10, clips=80, window="full", rates=(1e-4,)),
    "sweep": Job("Four-rate sweep, 30 s window", clips=80, window="full", rates=(2e-5, 5e-5, 1e-4, 2e-4)),
    "merge": Job("Averaging 8 checkpoints", "a running sum", repeats=7, epochs=0),
    "ema": Job("One EMA update", "AveragedModel", repeats=5, epochs=0),
}


@dataclass(frozen=True)
class Spec:
    name: str
    #: "prepare", "ours" or "peer".
    side: str
    #: "real", "generated" or "smoke".
    inputs: str
    #: The folder that "prepare" fills.
    shared: str
    device: str
    precision: str
    #: The folder of AN4's three manifests.
    an4: str = ""
    repeat: int = 0
    #: An empty folder for this process alone, and when that was started, as time.time() has it.
    out: str = ""
    started: float = 0.0

    @property
    def job(self) -> Job:
        return JOBS[self.name]

    @property
    def model(self) -> Path:
        return Path(self.shared, f"{self.job.model.partition('/')[2]}-{self.job.language}")

    def manifest(self, split: str) -> Path:
        return Path(self.shared, f"{split}.jsonl")
