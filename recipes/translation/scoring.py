"""sacreBLEU's BLEU and chrF, as totals that add up over batches.

The library has no public call for chrF's sufficient statistics. A test compares both scores with its command.
"""

from collections.abc import Mapping, Sequence

from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from ..common.data.text_files import one_line

# The usual tokenizer splits at spaces, which these scripts lack.
_TOKENIZERS = {"zh": "zh", "yue": "zh", **dict.fromkeys(("ja", "th", "lo", "km", "my", "bo"), "char")}


class Scorer:
    def __init__(self, target_language: str | None) -> None:
        bleu = BLEU(tokenize=_TOKENIZERS.get(target_language or "", "13a"), force=True)
        self._metrics: dict[str, Metric] = {"bleu": bleu, "chrf": CHRF()}

    @classmethod
    def with_signature(cls, signature: str) -> "Scorer":
        """One that splits words as that of the BLEU signature did."""
        return cls(next((code for code, name in _TOKENIZERS.items() if f"tok:{name}|" in signature), None))

    def totals(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for name, metric in self._metrics.items():
            rows = metric._extract_corpus_statistics(list(map(one_line, hypotheses)), [list(map(one_line, references))])
            totals |= {f"{name}/{place}": sum(column) for place, column in enumerate(zip(*rows, strict=True))}
        return totals

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return {
            name: metric._compute_score_from_stats([round(v) for k, v in totals.items() if k.startswith(name)]).score
            for name, metric in self._metrics.items()
        }

    def signatures(self) -> dict[str, str]:
        self.totals(["a"], ["a"])  # a signature holds the number of references, which only scoring sets
        return {name: str(metric.get_signature()) for name, metric in self._metrics.items()}
