"""The config keys of label.py. docs/adapt-whisper.md describes them."""

from dataclasses import dataclass
from typing import Any

from ...common.schema import RunKeys
from ..schema import AsrConfig


@dataclass
class LabelKeys(RunKeys):
    audio: Any = None
    out: str | None = None
    min_confidence: float = 0.4
    min_language_prob: float = 0.02
    max_mismatch: float = 0.5


@dataclass
class TeacherConfig(AsrConfig):
    def reported_keys(self) -> dict[str, Any]:
        """Segments are short, so on a CPU the full window would take several times as long."""
        return super().reported_keys() if is_accelerated(self.trainer.device) else {}


@dataclass
class LabelConfig(TeacherConfig, LabelKeys):
    pass


def is_accelerated(device: str) -> bool:
    from ....core.training.ranks import pick_device

    return pick_device(device).type != "cpu"
