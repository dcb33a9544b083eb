"""Greedy and beam search, through transformers' ``generate``."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .schema import TranslationConfig

# Where to cut a source that is too long: between sentences, else at a clause, else between words.
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?…][\"”»)]*\s+|[。！？]", r"[,;:]\s+|[，、；]", r"\s+", r".")]


def generation_settings(model: Any, config: TranslationConfig) -> dict[str, Any]:
    settings = {
        f"{name}_token_id": getattr(model.config, f"{name}_token_id") for name in ("decoder_start", "eos", "pad")
    }
    settings |= {"num_beams": config.decode.beams, "do_sample": False, "max_length": 2 * config.model.max_length}
    beams = {"length_penalty": config.decode.length_penalty, "early_stopping": True}
    return settings | (beams if config.decode.beams > 1 else {})


def generate(model: Any, states: Tensor, real: Tensor, config: TranslationConfig, by_source: bool) -> list[list[int]]:
    """With ``by_source``, a translation ends at twice its source's length and 16, so that a loop costs little."""
    from transformers import GenerationConfig, LogitsProcessorList
    from transformers.modeling_outputs import BaseModelOutput

    limits = (2 * real.sum(1) + 16).repeat_interleave(config.decode.beams)
    end = model.config.eos_token_id

    def stop_loops(written: Tensor, scores: Tensor) -> Tensor:
        is_other = torch.arange(scores.shape[1], device=scores.device) != end
        return scores.masked_fill((limits < written.shape[1])[:, None] & is_other, -torch.inf)

    found: Tensor = model.generate(
        encoder_outputs=BaseModelOutput(states),
        attention_mask=real.long(),
        generation_config=GenerationConfig(**generation_settings(model, config)),
        logits_processor=LogitsProcessorList([stop_loops] if by_source else []),
    )
    return found[:, 1:].tolist()


def pieces(text: str, fits: Callable[[str], bool]) -> list[str]:
    """``text`` whole, or halved at the best break near its middle until each piece fits."""
    if len(text := text.strip()) < 2 or fits(text):
        return [text]
    places = next(filter(None, ([m.end() for m in mark.finditer(text) if m.end() < len(text)] for mark in _BREAKS)))
    middle = min(places, key=lambda place: abs(2 * place - len(text)))
    return [*pieces(text[:middle], fits), *pieces(text[middle:], fits)]
