"""What every task on clips has in common."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from ...core.training.task import Prediction
from ..common.data.digests import digests_of
from ..common.models.prefix import digest_of
from ..common.parts import AssembledTask
from ..common.scoring import Row
from .formats.manifest import Example
from .scoring import ErrorRates, has_own_casing

#: Predictions name a speaker or a recording by so many hex digits.
_HASH = 10


class ClipTask(AssembledTask[Example]):
    def content(self, split: str) -> str:
        return self._contents[split]

    @cached_property
    def _files(self) -> dict[str, str]:
        """Path -> the digest of its content."""
        return digests_of(example.clip.path for examples in self.corpus.splits.values() for example in examples)

    @cached_property
    def _contents(self) -> dict[str, str]:
        files = self._files
        return {
            split: digest_of(sorted((*e.name, e.text, files[e.clip.path], str(e.clip.channel)) for e in examples))[:16]
            for split, examples in self.corpus.splits.items()
        }


class SpeechTask(ClipTask):
    """One that writes text."""

    scorer: ErrorRates

    def spoken_language(self) -> str:
        """That of the rows which name none, as far as it is known."""
        return str(self.config.data.language or "")

    def row(self, example: Example, hypothesis: str) -> Prediction:
        language = example.language or (self.spoken_language() if has_own_casing(self.spoken_language()) else "")
        known = {
            "language": language,
            "speaker": example.speaker and digest_of(example.speaker)[:_HASH],
            "recording": self._recordings.get(example.clip.path),
        }
        return {**super().row(example, hypothesis), **{key: value for key, value in known.items() if value}}

    @cached_property
    def _recordings(self) -> dict[str, str]:
        """Path -> a short hash, for each file that gives a split several clips."""
        counts = (Counter(example.clip.path for example in examples) for examples in self.corpus.splits.values())
        return {path: self._files[path][:_HASH] for clips in counts for path in clips if clips[path] > 1}

    def totals(self, rows: Sequence[Row]) -> Mapping[str, float]:
        return self.scorer.totals_of(rows)

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        return self.scorer.kinds(predictions) | super().details(predictions)

    def trial(self) -> tuple[str, str, str]:
        return "transcribe", "audio", self.corpus.splits["valid"][0].clip.path
