"""The teacher's hypotheses. Each goes to the disk cache, so no later job decodes that audio again."""

import json
import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from ....core.errors import InputError, located
from ....core.names import Names
from ....core.storage.digests import content_digest
from ...common.cli.console import progress
from ...common.data.batching import by_length
from ...common.data.digests import digest_of, digests_of
from ...common.models.prefix import code_digest, open_cache
from ...common.text.loops import is_looping
from ..audio import Clip
from ..batches import seconds_of
from ..formats.manifest import Example
from ..whisper import languages
from ..whisper.batches import WhisperBatch
from ..whisper.model import WhisperModel
from ..whisper.search import Search
from ..whisper.teacher import BATCHES_AT_ONCE
from .schema import LabelConfig
from .verdicts import Decoded

log = logging.getLogger(__name__)

_BATCHES_TIMED = 3
_CLIPS_FOR_LANGUAGE = 16


class Teacher:
    def __init__(self, model: Any, config: LabelConfig) -> None:
        if config.selfsup.enabled:
            raise InputError("This encoder was pretrained without text, and cannot teach. Fine-tune it, with init=.")
        self._model = model
        self._batch_size = BATCHES_AT_ONCE * config.data.batch_size
        self._disk = open_cache(config.cache)
        manner = code_digest("asr"), config.decode, config.model.window, config.trainer.precision, model.device.type
        self._scope = digest_of("labels", content_digest(Names(model.module).unique()), model.files(), manner)

    def with_languages(self, examples: Sequence[Example]) -> list[Example]:
        """For a Whisper, each with a code: its row's, or else one for the whole job, as in training."""
        if not isinstance(self._model, WhisperModel):
            return list(examples)
        code_of = languages.code_of_rows(self._model.text)
        coded = []
        for example in examples:
            with located(example.source):
                coded.append(replace(example, language=example.language and code_of(example.language)))
        unnamed = [example for example in coded if not example.language]
        code = self._model.language[0] or (self._detect_language(unnamed) if unnamed else "")
        return [replace(example, language=example.language or code) for example in coded]

    def _detect_language(self, examples: Sequence[Example]) -> str:
        longer = sorted(examples, key=seconds_of)[len(examples) // 2 :]
        sample = longer[:: math.ceil(len(longer) / _CLIPS_FOR_LANGUAGE)]
        votes = Counter(found.language for found in self.decode(sample).values())
        ((code, count),) = votes.most_common(1)
        if 2 * count <= votes.total():
            raise InputError(f"The teacher hears {', '.join(votes)}. Name the language, as in data.language={code}.")
        log.info("Language: %s, detected in %d of %d segments", code, count, votes.total())
        return code

    def decode(self, examples: Sequence[Example]) -> dict[Clip, Decoded]:
        files = digests_of(example.clip.path for example in examples)

        def key_of(example: Example) -> str:
            clip = example.clip
            return digest_of(self._scope, files[clip.path], clip.start, clip.frames, example.language)

        found = {}
        for example in examples:
            if self._disk and (stored := self._disk.read(key_of(example))):
                found[example.clip] = Decoded(**json.loads(bytes(stored)))
        missing = [example for example in examples if example.clip not in found]
        if found:
            log.info("%d of the %d segments come from the cache.", len(examples) - len(missing), len(examples))
        if missing and isinstance(self._model, WhisperModel):
            self._model.fit_window(examples)
        for example, decoded in self._in_batches(missing):
            found[example.clip] = decoded
            if self._disk:
                self._disk.write(key_of(example), json.dumps(asdict(decoded)).encode())
        return found

    def _in_batches(self, examples: Sequence[Example]) -> Iterator[tuple[Example, Decoded]]:
        """Clips of a like length share a batch. The batches are shuffled, so that the first foretell the rest."""
        order = by_length([seconds_of(example) for example in examples], self._batch_size, "labels")
        batches = [[examples[index] for index in indices] for indices in order]
        began = time.monotonic()
        with progress("transcribing batch", len(batches)) as update:
            for done, batch in enumerate(batches, 1):
                yield from zip(batch, self._decode(batch), strict=True)
                update(done, "")
                if done == _BATCHES_TIMED < len(batches):
                    share = _seconds(chain(*batches[:done])) / _seconds(examples)
                    minutes = math.ceil((time.monotonic() - began) / share / 60)
                    log.info("Expected time: about %d min, for %d segments", minutes, len(examples))

    def _decode(self, examples: Sequence[Example]) -> Iterable[Decoded]:
        if isinstance(self._model, WhisperModel):
            return _by_whisper(self._model, self._model.batcher.load(examples, None, None))
        texts, _ = self._model.transcribe([example.clip for example in examples])
        return (Decoded(text, is_looping({"hypothesis": text})) for text in texts)


def _by_whisper(model: WhisperModel, batch: WhisperBatch) -> Iterator[Decoded]:
    """An example without a language is decoded in its likeliest."""
    encoded = model.module.encode(model.encoder_input(batch))
    probs = [{"en": 1.0}] * len(batch.examples)
    if model.text.multilingual:
        known, table = languages.probs(model.module, model.text, encoded)
        probs = [dict(zip(known, row, strict=True)) for row in table.tolist()]
    likeliest = [max(own, key=own.__getitem__) for own in probs]
    codes = [example.language or code for example, code in zip(batch.examples, likeliest, strict=True)]
    hypotheses = Search(model.module, model.text, codes[0], model.beams, cut_loops=True)(encoded, codes)
    for found, own, code, best in zip(hypotheses, probs, codes, likeliest, strict=True):
        text = model.text.decode(found.tokens)
        loops = found.loops or found.is_unfinished or is_looping({"hypothesis": text})
        yield Decoded(text, loops, math.exp(found.logprob / (len(found.tokens) + 1)), found.no_speech, best, own[code])


def _seconds(examples: Iterable[Example]) -> float:
    """With two more for each clip, which the encoder spends on the merged padding."""
    return sum(example.clip.seconds + 2 for example in examples)
