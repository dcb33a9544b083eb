"""An export as other programs run it, for its check. None of our model code takes part in that."""

import logging
import random
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from ....core.training.task import Prediction
from ...common.models.exports import Comparison
from ...common.task import Task
from ..audio import RATE, Prober, Samples
from ..batches import read_example

log = logging.getLogger(__name__)

_BATCH = 8
#: One slip of a timestamp costs a whole stretch of a long recording. So its error rate may reach so many times
#: the run's, and so many points more.
_LONG_FACTOR, _LONG_POINTS = 1.5, 10.0
_LONGEST_SECONDS = 150
_GAP = RATE * 4 // 10


class WhisperProgram:
    def recording(self, samples: Samples, language: str) -> str:
        """The transcript of audio of any length, by the model's timestamps. No ``language`` means the export's own."""
        raise NotImplementedError

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        return (self.recording(read_example(example), example.language) for example in examples)


class TransformersWhisper(WhisperProgram):
    def __init__(self, folder: Path, model: Any) -> None:
        from transformers import WhisperProcessor

        self._processor: Any = WhisperProcessor.from_pretrained(folder)
        self._model = model

    def predict(self, examples: Sequence[Any]) -> Iterator[str]:
        for language, alike in groupby(examples, lambda example: example.language):
            yield from self.clips([read_example(example) for example in alike], language)

    def clips(self, clips: Sequence[Samples], language: str = "") -> Iterator[str]:
        for start in range(0, len(clips), _BATCH):
            yield from self._generate(list(clips[start : start + _BATCH]), language, {})

    def recording(self, samples: Samples, language: str) -> str:
        padded = np.pad(samples, (0, max(self._processor.feature_extractor.n_samples - len(samples), 0)))
        whole = {"truncation": False, "padding": "longest"}
        return self._generate([padded], language, whole, return_timestamps=True)[0]

    def _generate(self, clips: list[Samples], language: str, padding: Mapping[str, Any], **options: Any) -> list[str]:
        inputs = self._processor(clips, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, **padding)
        stored = self._model.generation_config
        if language and stored.is_multilingual and language != getattr(stored, "language", None):
            options["language"] = language
        tokens = self._model.generate(**inputs.to(self._model.device), **options)
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]


def compare_joined(
    task: Task, program: WhisperProgram, examples: Sequence[Any], ours: Sequence[Prediction]
) -> Comparison:
    """The clips of one language as one recording, against the run's score on those clips."""
    language = examples[0].language
    alike = [index for index, example in enumerate(examples) if example.language == language]
    random.Random(0).shuffle(alike)
    ends = np.cumsum([examples[index].clip.seconds + _GAP / RATE for index in alike])
    indices = [index for index, end in zip(alike, ends, strict=True) if end <= _LONGEST_SECONDS]
    samples = np.concatenate([np.pad(read_example(examples[index]), (0, _GAP)) for index in indices])
    reference = " ".join(examples[index].text for index in indices)

    def error_rate(hypothesis: str) -> float:
        return task.scorer.of([{**ours[0], "reference": reference, "hypothesis": hypothesis}])

    def is_near(rate: float, wanted: float) -> bool:
        return min(rate, 100) <= _LONG_FACTOR * wanted + _LONG_POINTS

    label = f"{len(indices)} joined into {len(samples) / RATE:.0f} s"
    log.info("Transcribing %s.", label)
    export = error_rate(program.recording(samples, language))
    run = task.scorer.of([ours[index] for index in indices])
    if not is_near(export, run):  # the fault is the export's only if Frostline does better on that recording
        run = error_rate(_our_transcript(task.network, samples))
    return Comparison(label, run, export, is_near(export, run))


def _our_transcript(model: Any, samples: Samples) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        file = str(Path(scratch, "joined.wav"))
        soundfile.write(file, samples, RATE, subtype="FLOAT")
        segments, _ = model.decode_long_form(Prober().clip(file))
    return " ".join(segment.text for segment in segments)
