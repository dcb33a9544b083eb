"""A BERT-like model of transformers on padded texts, run from wherever its frozen prefix ends."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from unittest import mock

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from ....core.errors import InputError, some
from ....core.storage.store import TOKENIZER
from ..config.saved import Inherited
from ..schema import Config
from ..text.vocabulary import Vocabulary
from . import hub
from .prefix import FrozenPrefix, Inputs, Stage, Store, code_digest, real_places

log = logging.getLogger(__name__)

CONFIG = "config.json"
#: Nothing acts between their layers, each of which takes and gives just the states.
_CACHED_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta")


class _Reached(Exception):
    """Ends a forward pass."""


def find_files(name: str, inherited: Inherited | None) -> dict[str, bytes]:
    if inherited is not None and inherited.config["model"]["name"] == name:
        return {file: inherited.checkpoint.read(file) for file in (CONFIG, TOKENIZER)}
    settings = hub.read_settings(name, None, [])[CONFIG]
    return {CONFIG: json.dumps(settings).encode(), TOKENIZER: hub.fetch_tokenizer(name).read_bytes()}


class TextEncoder:
    """``kind`` names one of transformers' Auto classes. ``changes`` go into the model's config."""

    def __init__(self, config: Config, files: Mapping[str, bytes], kind: str, changes: Mapping[str, Any]) -> None:
        import transformers

        self._settings = json.loads(files[CONFIG]) | changes
        try:
            self._tokenizer = Tokenizer.from_str(files[TOKENIZER].decode("utf-8-sig"))
            self.model: Any = getattr(transformers, kind).from_config(
                transformers.AutoConfig.for_model(**self._settings), dtype=torch.float32
            )
            body = self.model.base_model
            path, layers = next((n, m) for n, m in body.named_modules() if isinstance(m, nn.ModuleList))
            self._front = [body.embeddings, *layers]
        except Exception as error:  # neither library's failures have a common base
            raise InputError(f"model.name: {config.model.name} is no BERT-like model ({error!s:.200}).") from None
        self.vocabulary = Vocabulary(self._tokenizer)
        self._tokenizer.no_padding()
        self._most = self.model.config.max_position_embeddings - 2  # RoBERTa keeps two back
        self._tokenizer.enable_truncation(self._most)
        prefix = self.model.base_model_prefix
        self.layers = list(layers)
        #: The layers on top of the body.
        self.heads = [name for name, child in self.model.named_children() if name != prefix and [*child.parameters()]]
        self.model.parts = {"encoder": prefix, "encoder.layers": f"{prefix}.{path}", "head": self.heads[-1]}
        self.model.parts["embeddings"] = f"{prefix}.embeddings"
        unused = ["embeddings.position_ids", "pooler.dense.weight", "pooler.dense.bias"]
        self.optional = [f"{prefix}.{name}" for name in unused if name not in body.state_dict()]
        stages = [Stage(f"encoder.layers.{n}", [*([] if n else [body.embeddings]), m]) for n, m in enumerate(layers)]
        if self._settings["model_type"] not in _CACHED_TYPES:
            stages = [Stage("the encoder", [], lambda: "models of this type are not cached")]
        shaping = {key: value for key, value in json.loads(files[CONFIG]).items() if key not in changes}
        settings = code_digest("common"), sorted(shaping.items())
        self.prefix = FrozenPrefix(config.cache, body, stages, settings, has_small_inputs=True)

    def inputs(self, texts: Sequence[str], store: Store | None) -> Inputs:
        rows = [self._tokenizer.encode(text).ids for text in texts]
        return Inputs([partial(torch.tensor, ids) for ids in rows], rows, store)

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text))

    def warn_of_unread(self, texts: Iterable[tuple[str, str]]) -> None:
        """Names each text that the model cannot take in whole. ``texts`` has where each stands, and the text."""
        long = []
        misspelt = []
        for where, text in texts:
            encoding = self._tokenizer.encode(text)
            if encoding.overflowing:
                long.append(where)
            if self.vocabulary.has_unknown(encoding.ids):
                misspelt.append(where)
        if long:
            log.warning(
                "%d texts are over %d tokens, and only their start is read: %s", len(long), self._most, some(long)
            )
        if misspelt:
            log.warning("%d texts hold characters that the tokenizer lacks: %s", len(misspelt), some(misspelt))

    def logits(self, inputs: Inputs) -> Tensor:
        front = self.prefix.front(inputs, self._run_to, self.model.config.pad_token_id or 0)
        real = real_places(front.lengths, front.values.device).long()
        with ExitStack() as patches:
            for module in self._front[: front.cut + 1] if front.cut else ():
                patches.enter_context(mock.patch.dict(vars(module), forward=lambda *args, **kwargs: front.values))
            logits: Tensor = self.model(input_ids=real if front.cut else front.values, attention_mask=real).logits
        return logits.float()

    def files(self) -> dict[str, bytes]:
        settings = self._settings | {"architectures": [type(self.model).__name__.removeprefix("FSDP")]}
        return {CONFIG: json.dumps(settings, indent=2).encode(), TOKENIZER: self._tokenizer.to_str().encode()}

    def published_files(self) -> dict[str, bytes]:
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",  # which takes tokenizer.json as it is
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": self._most,
            "pad_token": self._tokenizer.id_to_token(self.model.config.pad_token_id or 0),
        }
        return self.files() | {"tokenizer_config.json": json.dumps(settings, indent=2).encode()}

    def _run_to(self, ids: Tensor, lengths: list[int], cut: int) -> tuple[Tensor, list[int]]:
        reached = []

        def stop(module: nn.Module, given: object, states: Tensor) -> None:
            reached.append(states)
            raise _Reached

        mask = real_places(lengths, ids.device).long() if lengths[1:] else None
        with self._front[cut].register_forward_hook(stop), suppress(_Reached):
            self.model.base_model(input_ids=ids, attention_mask=mask)
        return reached[0], lengths
