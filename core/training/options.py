"""The loop's options, and its position in a run."""

import math
from dataclasses import dataclass, field

from ..errors import InputError, require_choice, require_int

PRECISIONS = ("auto", "fp32", "bf16", "fp16")


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """Steps are optimizer steps. docs/configuration.md describes each option, under ``trainer``."""

    epochs: int = 1
    max_steps: int | None = None
    stop_at: int | None = None
    accumulate: int = 1
    clip: float | None = None
    precision: str = "auto"
    save_every: int | None = None
    save_minutes: float | None = None
    validate_every: int | None = None
    keep_last: int = 6
    keep_best: int = 5
    step_in_backward: bool = False
    patience: int | None = None

    def __post_init__(self) -> None:
        for name in ("epochs", "accumulate", "keep_last"):
            require_int(name, getattr(self, name), 1)
        for name in ("max_steps", "stop_at", "save_every", "validate_every", "patience"):
            if getattr(self, name) is not None:
                require_int(name, getattr(self, name), 1)
        require_int("keep_best", self.keep_best, 0)
        require_choice("precision", self.precision, PRECISIONS)
        if self.clip is not None and not self.clip > 0:
            raise InputError(f"clip must be above 0, not {self.clip!r}. A null clip turns clipping off.")
        if self.save_minutes is not None and not self.save_minutes > 0:
            raise InputError(f"save_minutes must be above 0, not {self.save_minutes!r}. null turns timed saves off.")
        if self.step_in_backward and (self.clip is not None or self.accumulate > 1):
            conflict = "accumulate must be 1" if self.clip is None else "clip must be null"
            raise InputError(f"{conflict} with step_in_backward, which frees each gradient as soon as it arrives.")

    def total_steps(self, batches: int, ranks: int, progress: "Progress | None" = None) -> int:
        """For epochs of so many batches. Counted from ``progress``, since earlier steps may have had another size."""
        progress = progress or Progress()
        if self.max_steps is not None:
            return self.max_steps
        if progress.epoch >= self.epochs:
            return progress.step
        per_step = self.accumulate * ranks
        later_epochs = (self.epochs - progress.epoch - 1) * math.ceil(batches / per_step)
        return progress.step + math.ceil((batches - progress.position) / per_step) + later_epochs


@dataclass
class Progress:
    """Where a run stands. ``position`` counts the epoch's finished batches over all ranks."""

    step: int = 0
    epoch: int = 0
    position: int = 0
    samples: int = 0
    skipped: int = 0
    #: Steps in a row whose loss or gradient was not finite.
    failing: int = 0
    seconds: float = 0.0
    #: What the position refers to: the data's id, the seed, and a digest of the epoch's first batch.
    data: str = ""
    seed: int = 0
    first_batch: str = ""
    #: The step at which each parameter that still warms up was unfrozen.
    released: dict[str, int] = field(default_factory=dict)
    #: Each group's learning rate in the last step before a checkpoint.
    learning_rates: dict[str, float] = field(default_factory=dict)
    #: For each group whose learning rate a resume raised: that step, and the fraction from which it warms up.
    rewarming: dict[str, tuple[int, float]] = field(default_factory=dict)
    #: The step of each checkpoint of this run, kept or not, with its validation score or NaN.
    saved: dict[int, float] = field(default_factory=dict)
    #: Those of them that were not scheduled: a signal, the clock or a best score called for them.
    interim: list[int] = field(default_factory=list)
    #: The best validation score so far, and the validations since.
    best: float = math.nan
    idle: int = 0
    #: The last step's metrics, if a signal cut its validation short. A resume makes up for it.
    unlogged: dict[str, float] = field(default_factory=dict)

    def note_score(self, score: float, higher_is_better: bool) -> None:
        is_gain = math.isnan(self.best) or (score > self.best if higher_is_better else score < self.best)
        self.idle = 0 if is_gain and not math.isnan(score) else self.idle + 1
        self.best = self.best if self.idle else score

    def note_checkpoint(self, score: float, is_scheduled: bool) -> None:
        self.saved[self.step] = score
        self.interim = [step for step in self.interim if step != self.step] + ([] if is_scheduled else [self.step])

    def forget_checkpoints(self) -> None:
        self.saved = {}
        self.interim = []
        self.forget_scores()

    def forget_scores(self) -> None:
        self.saved = dict.fromkeys(self.saved, math.nan)
        self.best = math.nan
        self.idle = 0
