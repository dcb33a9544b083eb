"""A T5 in the layout of transformers."""

import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...core.storage import store
from ..common.models.base import Published
from .data.pairs import Languages
from .exported import TransformersTranslator
from .networks import CONFIG, Network
from .schema import TranslationConfig
from .search import generation_settings

_USAGE = """from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer, model = AutoTokenizer.from_pretrained(FOLDER), AutoModelForSeq2SeqLM.from_pretrained(FOLDER)
inputs = tokenizer({prefix!r} + "A sentence.", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True))"""


def t5(network: Network, config: TranslationConfig, pair: Languages) -> Published:
    tokenizer = network.vocabulary.plain
    marks = {
        f"{name}_token": tokenizer.id_to_token(getattr(network.model.config, f"{name}_token_id"))
        for name in ("eos", "pad")
    }
    task = {f"translation_{pair[0]}_to_{pair[1]}": {"prefix": network.prefix}}
    records = {
        CONFIG: network.settings | {"task_specific_params": task, "architectures": ["T5ForConditionalGeneration"]},
        "generation_config.json": generation_settings(network.model, config),
        # The general class takes tokenizer.json as it is. T5's own would build another from its vocabulary.
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
            **marks,
        },
    }
    files = {name: json.dumps(content, indent=2).encode() for name, content in records.items()}
    card = {"language": list(pair), "tags": ["translation"]}
    files[store.TOKENIZER] = tokenizer.to_str().encode()
    program = partial(TransformersTranslator, prefix=network.prefix)
    return Published(files, card, _USAGE.format(prefix=network.prefix), program)


def languages_of(name: str) -> Languages:
    """Those of an exported folder, which names exactly one pair."""
    try:
        (pair,) = language_pairs(json.loads(Path(name, CONFIG).read_bytes()))
    except (OSError, ValueError, AttributeError, TypeError):
        return None, None
    return pair


def language_pairs(settings: Mapping[str, Any]) -> list[Languages]:
    """Those that a T5's config.json names."""
    tasks = (re.fullmatch(r"translation_(.+)_to_(.+)", task) for task in settings.get("task_specific_params") or ())
    return [(task[1], task[2]) for task in tasks if task]
