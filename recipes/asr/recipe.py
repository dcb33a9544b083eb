"""The task for a config. Its imports wait until it is called, so that ``--help`` answers at once."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from ...core.errors import InputError, located, require_choice
from ..common.models.checks import check_dropout, check_inherited, check_sizes
from ..common.recipe import Inherited
from ..common.schema import SPLITS
from .schema import AsrConfig, AsrModelConfig

if TYPE_CHECKING:
    from .batches import SpeechTask


def build_task(config: AsrConfig, inherited: Inherited | None, splits: Collection[str] = SPLITS) -> "SpeechTask":
    from .corpus import check_paths

    with located("model."):
        _check_model(config.model)
    check_paths(config.data, splits)
    check_inherited(config.model, inherited)
    if config.model.family == "whisper":
        from .whisper.task import WhisperTask

        return WhisperTask(config, inherited, splits)
    from .ctc.task import CtcTask

    return CtcTask(config, inherited, splits)


def _check_model(model: AsrModelConfig) -> None:
    require_choice("family", model.family, ["whisper", "conformer", "wav2vec2"])
    require_choice("window", model.window, ["trim", "full"] if model.family == "whisper" else ["trim"])
    if not 0 <= model.full_share <= 0.5:
        raise InputError(f"full_share must be from 0 to 0.5, not {model.full_share}. For all, use model.window=full.")
    check_dropout(model, "dropout")
    check_sizes(model, "conformer", ("mels", "dim", "layers", "heads", "kernel"))
    if model.kernel and not model.kernel % 2:
        raise InputError(f"kernel must be odd, not {model.kernel}.")
