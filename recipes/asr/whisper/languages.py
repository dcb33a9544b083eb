"""Which language a run, a row or a clip is in."""

from collections.abc import Callable, Collection
from functools import cache

import torch
from torch import Tensor

from ....core.errors import InputError
from ....core.freezing.modes import modes_restored
from ...common.config.saved import Inherited
from ..corpus import demo_language
from ..schema import AsrConfig
from .files import WhisperFiles
from .model import Heard, Whisper
from .search import Decoding

_NO_LANGUAGE = ("und", "unknown")


def known_language(
    config: AsrConfig, inherited: Inherited | None, splits: Collection[str], text: WhisperFiles
) -> tuple[str, str]:
    """The code and where it comes from. No code where it must be detected."""
    if config.data.language:
        return text.language_code(config.data.language), "given" if text.multilingual else "the model's only one"
    if demo := demo_language(config.data, splits):
        return text.language_code(demo), "the demo's"
    if not text.multilingual:
        return "en", "the model's only one"
    has_other_data = "train" in splits and not (inherited and inherited.config["data"]["train"] == config.data.train)
    if has_other_data or not (stored := text.stored_prompt()[0]):
        return "", ""
    return text.language_code(stored), "the checkpoint's"


def code_of_rows(text: WhisperFiles) -> Callable[[str], str]:
    """From a row's language to the model's code. A row that does not know its own gets none."""
    find = cache(text.find_language)

    def code(written: str) -> str:
        if written.lower() in _NO_LANGUAGE:
            return ""
        if found := find(written):
            return found
        raise InputError(f"{text.name} has no language {written!r:.40}")

    return code


@torch.no_grad()
def chances(model: Whisper, text: WhisperFiles, heard: Heard) -> tuple[list[str], Tensor]:
    """The model's languages, and (clips, languages): its belief in each."""
    tokens = text.languages()
    with modes_restored(model):
        model.eval()
        logits = Decoding(model, heard).advance([[text.start]] * len(heard.lengths))[:, 0]
    return list(tokens), logits[:, list(tokens.values())].softmax(-1)
