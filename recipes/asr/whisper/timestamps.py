"""Whether a tuned Whisper still predicts timestamps, as its generation config records it."""

from collections.abc import Sequence

from ...common.config.saved import SourceRun
from ..audio import pauses
from ..formats.manifest import Example
from ..schema import AsrConfig
from .files import WhisperFiles

#: In the generation config of one that has lost its timestamps: the longest piece that it can transcribe.
PIECE = "frostline_piece_seconds"


def record_timestamps(
    text: WhisperFiles, config: AsrConfig, train: Sequence[Example], inherited: SourceRun | None
) -> None:
    """Tuned without timestamp tokens, Whisper forgets them, and stops early on clips longer than its own."""
    if config.model.long_audio and text.first_timestamp is not None and train:
        text.generation.pop(PIECE, None)
    elif train:
        usual = sorted(example.clip.seconds for example in train)[len(train) * 95 // 100]
        text.generation[PIECE] = round(min(max(usual, pauses.LEAST), pauses.MOST), 1)
    elif inherited and not inherited.config["model"]["long_audio"]:
        text.generation.setdefault(PIECE, pauses.MOST)
