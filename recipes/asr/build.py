"""The task for a config. Its imports wait until it is called, so that ``--help`` answers at once."""

from ...core.errors import InputError, located, require_choice, require_int
from ..common.recipe import Inherited, RecipeTask
from .schema import AsrConfig, AsrModelConfig

_SIZES = ("mels", "dim", "layers", "heads", "kernel")


def build_task(config: AsrConfig, inherited: Inherited | None) -> RecipeTask:
    from .corpus import check_paths

    with located("model."):
        _check_model(config.model)
    check_paths(config.data)
    if inherited is not None and (family := inherited.config["model"]["family"]) != config.model.family:
        raise InputError(
            f"{inherited.checkpoint.folder} is a {family} model, not {config.model.family}. Leave model= out."
        )
    if config.model.family == "whisper":
        from .whisper_task import WhisperTask

        return WhisperTask(config, inherited)
    from .ctc_task import CtcTask

    return CtcTask(config, inherited)


def _check_model(model: AsrModelConfig) -> None:
    require_choice("family", model.family, ["whisper", "conformer", "wav2vec2"])
    require_choice("window", model.window, ["trim", "full"] if model.family == "whisper" else ["trim"])
    if not 0 <= (model.dropout or 0) < 1:
        raise InputError(f"dropout must be at least 0 and below 1, not {model.dropout}.")
    for size in _SIZES:
        if model.family == "conformer":
            require_int(size, getattr(model, size), 1)
        elif getattr(model, size) is not None:
            raise InputError(f"{size} is a size of the Conformer. {model.name} has its own.")
    if model.family == "conformer" and model.name != "conformer":
        raise InputError("name is for hub models. Give a Conformer's weights with init=.")
    if model.dim and model.heads and model.dim % model.heads:
        raise InputError(f"dim ({model.dim}) must be a multiple of model.heads ({model.heads}).")
    if model.kernel and not model.kernel % 2:
        raise InputError(f"kernel must be odd, not {model.kernel}.")
