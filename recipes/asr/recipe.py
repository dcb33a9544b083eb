"""The speech recipe. A task's imports wait until it is built, so that ``--help`` answers at once."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError, located, require_choice, require_int
from ..common.data.corpus import Corpus
from ..common.models.checks import check_dropout, check_inherited, check_sizes
from ..common.models.source import Source
from ..common.recipe import Inference, Recipe
from ..common.scoring import Metric
from .schema import AsrConfig, AsrModelConfig, TranscribeKeys
from .transcription import find_recordings, transcribe_all

if TYPE_CHECKING:
    from ..common.models.base import Model


def load_data(config: AsrConfig, source: Source, splits: Collection[str]) -> Corpus[Any]:
    from .corpus import check_data, load_clips

    _check(config, source)
    check_data(config.data, splits)
    return load_clips(config.data, splits, _family(config).limits(config, source))


def build_model(config: AsrConfig, source: Source, corpus: Corpus[Any]) -> "Model[Any]":
    _check(config, source)
    model: Model[Any] = _family(config)(config, source, corpus)
    return model


def choose_metric(config: AsrConfig, corpus: Corpus[Any]) -> Metric:
    if config.selfsup.enabled:
        from .selfsup.task import MaskedPrediction

        return MaskedPrediction(config.selfsup.codebook)
    from .corpus import scorer_for

    return scorer_for(corpus)


def _family(config: AsrConfig) -> Any:
    """The class of the model. It also has the ``limits`` of the clips that it takes."""
    if config.selfsup.enabled:
        from .selfsup.task import SelfsupModel

        return SelfsupModel
    if config.model.family == "whisper":
        from .whisper.task import WhisperModel

        return WhisperModel
    from .ctc.task import CtcModel

    return CtcModel


def _check(config: AsrConfig, source: Source) -> None:
    with located("model."):
        _check_model(config.model)
    require_int("decode.beams", config.decode.beams, 1)
    if config.decode.beams > 1 and config.model.family != "whisper":
        raise InputError("decode.beams is for Whisper. A CTC model is decoded greedily.")
    check_inherited(config.model, source.run)


def _sample(config: AsrConfig, corpus: Corpus[Any]) -> str | None:
    return None if config.selfsup.enabled else str(corpus.splits["valid"][0].clip.path)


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
_INFERENCE = Inference(
    "transcribe", TranscribeKeys, "audio=FILE_OR_FOLDER", _TRANSCRIBE, find_recordings, transcribe_all, _sample
)
_PRESETS = {"model": "whisper_tiny", "data": "prompts_fr"}
RECIPE = Recipe("asr", load_data, build_model, choose_metric, AsrConfig, _INFERENCE, _PRESETS)
