"""What a tuned Whisper's files say of how it was trained."""

from collections.abc import Sequence

from ...common.config.saved import Inherited
from ..audio import pauses
from ..formats.manifest import Example
from ..schema import AsrConfig
from .files import WhisperFiles

#: In the generation config of one that has lost its marks: the longest piece that it can transcribe.
PIECE = "frostline_piece_seconds"


def record_marks(text: WhisperFiles, config: AsrConfig, train: Sequence[Example], inherited: Inherited | None) -> None:
    """Tuned without marks, Whisper loses them, and stops early on clips longer than its own. Its files say so."""
    if config.model.long_audio and text.first_mark is not None and train:
        text.generation.pop(PIECE, None)
    elif train:
        usual = sorted(example.clip.seconds for example in train)[len(train) * 95 // 100]
        text.generation[PIECE] = round(min(max(usual, pauses.LEAST), pauses.MOST), 1)
    elif inherited and not inherited.config["model"]["long_audio"]:
        text.generation.setdefault(PIECE, pauses.MOST)
