"""The learning rate's factor as a plain function of the step."""

import math
from dataclasses import KW_ONLY, dataclass

from ..errors import InputError, require_choice, require_int


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up over ``warmup`` steps, then a decay of the given ``name`` toward ``floor``."""

    name: str = "constant"
    _: KW_ONLY
    warmup: int = 0
    floor: float = 0.0

    def __post_init__(self) -> None:
        require_choice("name", self.name, ["constant", "linear", "cosine", "inverse_sqrt"])
        require_int("warmup", self.warmup, 0)
        if not 0 <= self.floor <= 1:
            raise InputError(f"floor is a fraction of the learning rate, from 0 to 1, not {self.floor!r}.")

    def __call__(self, step: int, total: int) -> float:
        """The factor for the update that follows ``step`` finished ones, of ``total``. Never 0."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        done = (step - self.warmup) / max(total - self.warmup, 1)
        factor = {
            "constant": 1.0,
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "inverse_sqrt": math.sqrt(max(self.warmup, 1) / (step + 1)),
        }[self.name]
        return self.floor + (1 - self.floor) * factor
