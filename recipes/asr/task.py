"""What every task on clips has in common."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from ...core.training.task import Prediction
from ..common.data.digests import digests_of
from ..common.models.prefix import digest_of
from ..common.parts import AssembledTask
from .formats.manifest import Example
from .scoring import ErrorRates, has_own_casing


class ClipTask(AssembledTask[Example]):
    def content(self, split: str) -> str:
        return self._contents[split]

    @cached_property
    def _contents(self) -> dict[str, str]:
        splits = self.corpus.splits
        files = digests_of(example.clip.path for examples in splits.values() for example in examples)
        return {
            split: digest_of(sorted((*e.name, e.text, files[e.clip.path], str(e.clip.channel)) for e in examples))[:16]
            for split, examples in splits.items()
        }


class SpeechTask(ClipTask):
    """One that writes text."""

    scorer: ErrorRates

    def spoken_language(self) -> str:
        """That of the rows which name none, as far as it is known."""
        return str(self.config.data.language or "")

    def row(self, example: Example, hypothesis: str) -> Prediction:
        language = example.language or (self.spoken_language() if has_own_casing(self.spoken_language()) else "")
        return {**super().row(example, hypothesis), **({"language": language} if language else {})}

    def totals(self, rows: Sequence[Prediction]) -> Mapping[str, float]:
        return self.scorer.totals_of(rows)

    def details(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        return self.scorer.kinds(predictions) | super().details(predictions)

    def trial(self) -> tuple[str, str, str]:
        return "transcribe", "audio", self.corpus.splits["valid"][0].clip.path
