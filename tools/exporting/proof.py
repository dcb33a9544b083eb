"""Scoring an exported Whisper in the program that it is for, beside the stock model."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.training.ranks import pick_device
from ...recipes.asr.audio import RATE
from ...recipes.asr.batches import read_example
from ...recipes.asr.corpus import load_clips
from ...recipes.asr.formats.manifest import Example, Limits
from ...recipes.asr.scoring import choose_metric, error_rates, error_totals
from ...recipes.asr.whisper import publishing
from ...recipes.asr.whisper.files import WhisperFiles, find_files
from ...recipes.asr.whisper.task import WhisperTask
from ...recipes.common.cli.console import progress, say, table
from ...recipes.common.config.values import changed
from . import ctranslate
from .card import Scores
from .programs import FasterWhisper, Program, Transformers

log = logging.getLogger(__name__)

_CLIPS_AT_ONCE = 8
_GAP = RATE * 4 // 10


@dataclass(frozen=True)
class Proof:
    task: WhisperTask
    in_faster_whisper: bool
    #: A corpus to score in place of the run's own held-out clips, and the most clips to take.
    data: Path | None
    most: int

    def stock_files(self) -> WhisperFiles | None:
        """None for a model that started random, or whose published files are out of reach."""
        model = self.task.config.model
        try:
            return WhisperFiles(find_files(model.name, None), model.name) if model.pretrained else None
        except InputError:
            return None

    def options(self) -> dict[str, Any]:
        return ctranslate.options(self.task.text, self.stock_files(), self.task.only_language)

    def held_out(self) -> tuple[str, list[Example]]:
        """The split, and its clips: none where the run's own data is gone."""
        own = {"data.test": str(self.data), "data.columns": None, "data.root": None} if self.data else {}
        data = changed(self.task.config, own).data
        limits = Limits(self.task.max_seconds, len, language=str.lower)
        split = "test"
        try:
            examples = load_clips(data, [split], limits).splits.get(split, []) if self.most else []
            if self.most and not examples:
                examples = load_clips(data, [split := "valid"], limits).splits[split]
        except InputError as error:
            if self.data:
                raise
            reason = str(error).partition("\n")[0]
            log.warning(
                "The export is unchecked, since the run's data cannot be read: %s Name some with --data.", reason
            )
            examples = []
        count = min(self.most, len(examples))
        return split, [examples[number * len(examples) // count] for number in range(count)]

    def scores(self, folder: Path, split: str, examples: Sequence[Example]) -> Scores:
        """Prints them beside the stock model's, and warns of any that is worse."""
        program = "faster-whisper" if self.in_faster_whisper else "transformers"
        log.info("Scoring %d clips in %s, with the export and with the stock model.", len(examples), program)
        ours = self._scored(self._open(folder, self.options()), examples)
        theirs = self._of_stock(examples)
        metric = choose_metric(example.text for example in examples)
        rows = [[f"{metric.upper()} in {program}", "stock", "export"]]
        for way, found in ours.items():
            rows.append([way, f"{theirs[way][metric]:.1f}" if theirs else "-", f"{found[metric]:.1f}"])
        say(table(rows, right=[1, 2]))
        if worse := [way for way in theirs if ours[way][metric] > theirs[way][metric]]:
            log.warning(
                "The export is worse than the stock model on: %s. Try a lower optim.lr, model.long_audio=true, or a "
                "blend with the stock model (average.py merge=wise).",
                "; ".join(worse),
            )
        return {f"{split} in {program}, {way}": found for way, found in ours.items()}

    def _open(self, folder: Path, options: dict[str, Any]) -> Program:
        return (
            FasterWhisper(folder, options) if self.in_faster_whisper else Transformers(folder, str(pick_device("auto")))
        )

    def _scored(self, program: Program, examples: Sequence[Example]) -> Scores:
        clips = [read_example(example) for example in examples]
        texts = [example.text for example in examples]
        spoken = [example.language or self.task.only_language for example in examples]
        hypotheses = []
        with progress("clip", len(clips)) as update:
            for start in range(0, len(clips), _CLIPS_AT_ONCE):
                hypotheses += program.clips(clips[start : start + _CLIPS_AT_ONCE])
                update(len(hypotheses), "")
        scores: Scores = {f"{len(clips)} clips": error_rates(error_totals(texts, hypotheses, spoken))}
        if self.task.text.first_mark is not None:
            alike = [place for place, language in enumerate(spoken) if language == spoken[0]]
            joined = np.concatenate([np.pad(clips[place], (0, _GAP)) for place in alike])
            log.info("Transcribing them as one recording of %.0f s.", len(joined) / RATE)
            totals = error_totals([" ".join(texts[place] for place in alike)], [program.recording(joined)], spoken[:1])
            scores[f"joined into {len(joined) / RATE:.0f} s"] = error_rates(totals)
        return scores

    def _of_stock(self, examples: Sequence[Example]) -> Scores:
        try:
            text = self.stock_files()
            weights = text and self.task.pretrained_weights()
        except InputError:
            weights = None
        if not (text and weights):
            log.warning("There are no published weights of %s at hand to compare with.", self.task.config.model.name)
            return {}
        language = self.task.only_language
        published = publishing.whisper(
            text, language, self.task.model.config.num_mel_bins, self.task.config.decode.beams
        )
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for file in (*weights.glob("model*.safetensors*"), *weights.glob("pytorch_model*")):
                (folder / file.name).symlink_to(file.resolve())
            for name, content in published.files.items():
                (folder / name).write_bytes(content)
            if self.in_faster_whisper:
                ctranslate.convert(folder, folder / "converted")
                folder /= "converted"
            return self._scored(self._open(folder, ctranslate.options(text, text, language)), examples)
