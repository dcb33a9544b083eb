"""The speech recipe. A task's imports wait until it is built, so that ``--help`` answers at once."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError, located, require_choice, require_int
from ..common.data.corpus import Corpus
from ..common.models.checks import check_dropout, check_inherited, check_sizes
from ..common.models.source import Source
from ..common.recipe import Inference, Recipe
from ..common.schema import TokenizerConfig
from ..common.scoring import Metric
from .schema import AsrConfig, AsrModelConfig, TranscribeKeys
from .transcription import find_recordings, transcribe_all

if TYPE_CHECKING:
    from ..common.models.base import Model

_WHISPER_KEYS = ("model.window", "model.long_audio", "model.embedding_rows", "data.restyle", "decode.cut_loops")


def load_data(config: AsrConfig, source: Source, splits: Collection[str]) -> Corpus[Any]:
    from ..common.data.revisions import at_stored_commits
    from .corpus import check_data, load_clips

    _check(config, source)
    check_data(config.data, splits)
    limits = _model_class(config).limits(config, source)
    return load_clips(at_stored_commits(config.data, source.run), splits, limits, config.cache)


def build_model(config: AsrConfig, source: Source, corpus: Corpus[Any]) -> "Model[Any]":
    _check(config, source)
    model: Model[Any] = _model_class(config)(config, source, corpus)
    return model


def choose_metric(config: AsrConfig, corpus: Corpus[Any]) -> Metric:
    if config.selfsup.enabled:
        from .selfsup.model import MaskedPrediction

        return MaskedPrediction(config.selfsup)
    from .corpus import scorer_for

    return scorer_for(corpus)


def _model_class(config: AsrConfig) -> Any:
    """Besides what every model has, it has the ``limits`` of the clips that it takes."""
    family = config.model.family
    if config.selfsup.enabled:
        from .selfsup.model import SelfsupModel

        return SelfsupModel
    if family == "whisper":
        from .whisper.model import WhisperModel

        return WhisperModel
    if _is_ctc(config.model):
        from .ctc import model_class

        return model_class(family)
    from .seq2seq import Seq2SeqModel

    return Seq2SeqModel


def _is_ctc(model: AsrModelConfig) -> bool:
    """False for a sequence-to-sequence model. Raises for one that is neither."""
    if model.family in ("whisper", "conformer"):
        return model.family == "conformer"
    from transformers.models.auto import modeling_auto as auto

    if model.family not in (*auto.MODEL_FOR_CTC_MAPPING_NAMES, *auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES):
        raise InputError(
            f"model.name: {model.name} is a {model.family} model, which neither AutoModelForCTC nor "
            "AutoModelForSpeechSeq2Seq of transformers builds. Name a speech recogniser that one of them loads."
        )
    return model.family in auto.MODEL_FOR_CTC_MAPPING_NAMES


def _check(config: AsrConfig, source: Source) -> None:
    is_ctc = _is_ctc(config.model)
    with located("model."):
        _check_model(config.model)
    if config.decode.beams is not None:
        require_int("decode.beams", config.decode.beams, 1)
        if config.decode.beams > 1 and is_ctc:
            raise InputError("decode.beams has no effect on a CTC model, which is decoded greedily.")
    if config.tokenizer != TokenizerConfig() and not is_ctc:
        raise InputError(f"{config.model.name} keeps its own tokenizer. The tokenizer keys are for CTC models.")
    if config.model.family != "whisper":
        _refuse_whisper_keys(config)
    check_inherited(config.model, source.run)


def _refuse_whisper_keys(config: AsrConfig) -> None:
    for key in _WHISPER_KEYS:
        section, name = key.split(".")
        values = getattr(config, section)
        if getattr(values, name) != getattr(type(values), name):
            raise InputError(f"{key} is for Whisper, and has no effect on {config.model.name}. Leave it out.")


def _sample(config: AsrConfig, corpus: Corpus[Any]) -> str | None:
    return None if config.selfsup.enabled else str(corpus.splits["valid"][0].clip.path)


def _check_model(model: AsrModelConfig) -> None:
    require_choice("window", model.window, ["merged", "full"])
    require_choice("embedding_rows", model.embedding_rows, ["all", "corpus"])
    check_dropout(model, "dropout", "layerdrop")
    if model.layerdrop is not None and model.family == "conformer":
        raise InputError("layerdrop has no effect on the Conformer, which drops no layer.")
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
