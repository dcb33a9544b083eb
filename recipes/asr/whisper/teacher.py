"""A Whisper's quick hypotheses for clips whose text is known."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ....core.names import Names
from ....core.storage.digests import content_digest
from ....core.training.evaluation import inference
from ....core.training.precision import Precision
from ....core.training.ranks import current_shard, gather, on_rank_zero
from ...common.cli.console import progress
from ...common.data.batching import prefetch
from ...common.data.digests import digest_of, digests_of
from ...common.models.prefix import FrozenPrefix, open_cache
from ..formats.manifest import Example
from ..schema import AsrConfig
from .batches import WhisperBatch, WhisperBatcher
from .files import WhisperFiles
from .modules import EncoderInput, Whisper
from .search import Search

log = logging.getLogger(__name__)

#: Decoding keeps no activations, so it has room for so many training batches at once.
BATCHES_AT_ONCE = 2
#: A hypothesis is cut at twice the length of its batch's longest transcript, and so many tokens more.
_SPARE_TOKENS = 16


@dataclass(frozen=True)
class Teacher:
    """It encodes the clips as training does, and so fills the encoder cache for it."""

    config: AsrConfig
    model: Whisper
    text: WhisperFiles
    batcher: WhisperBatcher
    prefix: FrozenPrefix
    encoder_input: Callable[[WhisperBatch], EncoderInput]

    def transcribe(self, examples: Sequence[Example]) -> list[str]:
        """Each example names its language. All ranks get the same result, and so do a sweep's jobs, from the cache."""
        precision = Precision(self.model, self.config.trainer.precision)
        disk = open_cache(self.config.cache)
        key = on_rank_zero(lambda: self._key(examples, precision)) if disk else ""
        if disk and (known := on_rank_zero(lambda: bytes(disk.read(key) or b""))):
            log.info("The starting model's hypotheses come from the cache.")
            return list(json.loads(known))
        with inference(self.model, self.config.trainer.precision):
            own = self._decode(examples)
        found = {example: text for part in gather(own) for example, text in part.items()}
        texts = [found[example] for example in examples]
        if disk:
            on_rank_zero(lambda: disk.write(key, json.dumps(texts).encode()))
        return texts

    def _key(self, examples: Sequence[Example], precision: Precision) -> str:
        files = digests_of(example.clip.path for example in examples)
        clips = [(files[e.clip.path], e.name, e.clip.channel, e.text, e.language) for e in examples]
        penalties = [self.text.generation.get(key) for key in ("repetition_penalty", "no_repeat_ngram_size")]
        search = self.text.suppressed, self.text.suppressed_first, self.text.max_length, penalties
        manner = self.prefix.settings, self.batcher.view.key, search, precision.name, precision.device.type
        return digest_of("hypotheses", content_digest(Names(self.model).unique()), manner, clips)

    def _decode(self, examples: Sequence[Example]) -> dict[Example, str]:
        """This rank's share, greedily."""
        shard = current_shard()
        data = replace(self.config.data, batch_size=BATCHES_AT_ONCE * self.config.data.batch_size)
        loaders = shard.take(replace(self.batcher, data=data).loaders(examples, None))
        work = (partial(load, self.prefix.latest) for load in loaders)
        found: dict[Example, str] = {}
        with progress("transcribing", len(examples)) as update:
            for batch in prefetch(work, data.workers, next(self.model.parameters()).is_cuda):
                assert isinstance(batch, WhisperBatch)
                longest = max(len(target.tokens) for target in batch.targets)
                codes = [example.language for example in batch.examples]
                search = Search(self.model, self.text, codes[0], cut_loops=True, max_length=2 * longest + _SPARE_TOKENS)
                texts = (self.text.decode(hypothesis.tokens) for hypothesis in search(self.encoder_input(batch), codes))
                found |= zip(batch.examples, texts, strict=True)
                update(min(len(found) * shard.size, len(examples)), "")
        return found
