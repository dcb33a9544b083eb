"""Transcribing with a Whisper: the guards against silence, loops and too much text, which scoring goes without."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...common.text.spacing import join_text
from ..audio import Clip, pauses, read
from ..audio.silence import may_hold_speech
from ..formats.manifest import Example
from ..transcription import UNFINISHED, position_of
from ..transcripts import Segment
from .batches import WhisperBatch
from .long_form import decode_long_form, spoken_windows
from .search import Hypothesis, Search

if TYPE_CHECKING:
    from .model import WhisperModel

_LOOP = "Hypotheses that repeated without end, and were cut"
_DOUBTED = "Recordings whose language is in doubt, which data.language=CODE settles"


@dataclass(frozen=True)
class Transcribing:
    model: "WhisperModel"

    def clips(self, clips: Sequence[Clip], language: str = "") -> tuple[list[str], str | None]:
        spoken = [clip for clip in clips if may_hold_speech(read(clip))]
        language = language or self._language_of(spoken)
        self.model.fit_window([Example("", "", clip, language=language) for clip in spoken])

        def predict(batch: WhisperBatch) -> list[str]:
            found = self._search_without_loops(batch, language, with_timestamps=False)
            return [self._whole_text(e.clip, own, language) for e, own in zip(batch.examples, found, strict=True)]

        texts = dict(zip(spoken, self.model.batcher.transcribe(spoken, predict), strict=True))
        return [texts.get(clip, "") for clip in clips], language or None

    def recording(self, recording: Clip) -> tuple[list[Segment], str | None]:
        model = self.model
        language = model.language[0] or self._language_of(spoken_windows(recording, model.max_seconds))

        def decode_window(window: Clip) -> Hypothesis:
            examples = [Example("", "", window, language=language)]
            model.fit_window(examples)
            batch = model.batcher.load(examples, None, None)
            return self._search_without_loops(batch, language, with_timestamps=True)[0]

        segments = decode_long_form(recording, model.text, decode_window, lambda own: self.clips(own, language)[0])
        return list(segments), language or None

    def _search_without_loops(self, batch: WhisperBatch, language: str, with_timestamps: bool) -> list[Hypothesis]:
        model = self.model
        search = Search(
            model.module, model.text, language, model.beams, cut_loops=True, with_timestamps=with_timestamps
        )
        found = search(model.encoder_input(batch))
        for example, hypothesis in zip(batch.examples, found, strict=True):
            if hypothesis.loops:
                model.problems[_LOOP].append(position_of(example.clip))
        return found

    def _whole_text(self, clip: Clip, hypothesis: Hypothesis, language: str) -> str:
        """A clip with more text than the decoder has room for is transcribed again, in pieces."""
        if hypothesis.means_silence():
            return ""
        if hypothesis.is_unfinished and clip.seconds > pauses.LEAST:
            return join_text(self.clips(pauses.pieces(clip, clip.seconds * 2 / 3), language)[0])
        if hypothesis.is_unfinished:
            self.model.problems[UNFINISHED].append(position_of(clip))
        return self.model.text.decode(hypothesis.tokens)

    def _language_of(self, clips: Sequence[Clip]) -> str:
        if self.model.language[0] or not clips:
            return self.model.language[0]
        code, prob = self.model.detect_language(clips)
        if self.model.is_in_doubt(prob):
            self.model.problems[_DOUBTED].append(f"{clips[0].path} (taken for {code})")
        return code
