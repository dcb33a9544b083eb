"""The speech recipe. A task's imports wait until it is built, so that ``--help`` answers at once."""

from collections.abc import Collection

from ...core.errors import InputError, located, require_choice, require_int
from ..common.config.saved import Inherited
from ..common.models.checks import check_dropout, check_inherited, check_sizes
from ..common.recipe import Inference, Recipe, RecipeTask
from ..common.schema import SPLITS
from .schema import AsrConfig, AsrModelConfig, TranscribeKeys
from .transcription import find_recordings, transcribe_all


def build_task(config: AsrConfig, inherited: Inherited | None, splits: Collection[str] = SPLITS) -> RecipeTask:
    from .corpus import check_data

    with located("model."):
        _check_model(config.model)
    require_int("decode.beams", config.decode.beams, 1)
    if config.decode.beams > 1 and config.model.family != "whisper":
        raise InputError("decode.beams is for Whisper. A CTC model is decoded greedily.")
    check_data(config.data, splits)
    check_inherited(config.model, inherited)
    if config.selfsup.enabled:
        from .selfsup.task import SelfsupTask

        return SelfsupTask(config, inherited, splits)
    if config.model.family == "whisper":
        from .whisper.task import WhisperTask

        return WhisperTask(config, inherited, splits)
    from .ctc.task import CtcTask

    return CtcTask(config, inherited, splits)


def _check_model(model: AsrModelConfig) -> None:
    require_choice("family", model.family, ["whisper", "conformer", "wav2vec2"])
    # A CTC model pads nothing, so it has nothing to merge, and no full window.
    require_choice("window", model.window, ["merged", *(["full"] if model.family == "whisper" else [])])
    require_choice("embedding_rows", model.embedding_rows, ["all", "corpus"])
    check_dropout(model, "dropout", "layerdrop")
    if model.layerdrop is not None and model.family == "conformer":
        raise InputError("layerdrop is for Whisper and wav2vec2. The Conformer drops no layer.")
    check_sizes(model, "conformer", ("mels", "dim", "layers", "heads", "kernel"))
    if model.kernel and not model.kernel % 2:
        raise InputError(f"kernel must be odd, not {model.kernel}.")


_TRANSCRIBE = """Transcribe recordings of any length. Each gives one line: its path, a tab, and the text.

Usage: python recipes/asr/transcribe.py [KEY=VALUE ...]      (installed: frostline transcribe ...)

  run=RUN audio=FILE_OR_FOLDER         with a run, a checkpoint, an average or an export
  model=whisper_base audio=FILE        with a published model; data.language= says what is spoken
  format=json                          a line of JSON for each, with its language and timed segments
  format=srt out=FOLDER                subtitles (also vtt); out= writes a file for each recording
"""
RECIPE = Recipe(
    "asr",
    AsrConfig,
    build_task,
    Inference("transcribe", TranscribeKeys, "audio=FILE_OR_FOLDER", _TRANSCRIBE, find_recordings, transcribe_all),
    presets={"model": "whisper_tiny", "data": "prompts_fr"},
)
