"""The language of a run, of a manifest entry or of a clip."""

from collections.abc import Callable, Collection, Sequence
from functools import cache

import torch
from torch import Tensor

from ....core.errors import InputError
from ....core.freezing.modes import modes_restored
from ...common.config.saved import SourceRun
from ...common.models.devices import send
from ..corpus import demo_language
from ..schema import AsrConfig
from .files import WhisperFiles
from .modules import EncoderInput, Whisper
from .search import Decoding

_NO_LANGUAGE = ("und", "unknown")


def known_language(
    config: AsrConfig, inherited: SourceRun | None, splits: Collection[str], text: WhisperFiles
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
    """From a manifest entry's language to the model's code, which is empty for an unknown language."""
    find = cache(text.find_language)

    def code(written: str) -> str:
        if written.lower() in _NO_LANGUAGE:
            return ""
        if found := find(written):
            return found
        raise InputError(f"{text.name} has no language {written!r:.40}")

    return code


def or_likeliest(codes: Sequence[str], model: Whisper, text: WhisperFiles, encoder_input: EncoderInput) -> list[str]:
    """Each clip's code, or where that is empty the language that the model hears."""
    if all(codes):
        return list(codes)
    known, table = probs(model, text, encoder_input)
    return [code or known[best] for code, best in zip(codes, table.argmax(-1).tolist(), strict=True)]


@torch.no_grad()
def probs(model: Whisper, text: WhisperFiles, encoder_input: EncoderInput) -> tuple[list[str], Tensor]:
    """The model's language codes, and their probabilities as (clips, languages)."""
    tokens = text.languages()
    with modes_restored(model):
        model.eval()
        logits = Decoding(model, encoder_input).advance([[text.start]] * len(encoder_input.lengths))[:, 0]
    return list(tokens), logits[:, send(torch.tensor(list(tokens.values())), logits.device)].softmax(-1)
