"""sacreBLEU's BLEU and chrF, as totals that add up over batches.

The library has no public call for chrF's sufficient statistics. A test compares both scores with its command.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sacrebleu.metrics import base
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from ..common.data.text_files import one_line
from ..common.scoring import Metric, Row

# The usual tokenizer splits at spaces, which these scripts lack.
_TOKENIZERS = {"zh": "zh", "yue": "zh", **dict.fromkeys(("ja", "th", "lo", "km", "my", "bo"), "char")}


class Bleu(Metric):
    name = "bleu"
    higher_is_better = True
    error_name = "chrF lost"

    def __init__(self, target_language: str | None) -> None:
        bleu = BLEU(tokenize=_TOKENIZERS.get(target_language or "", "13a"), force=True)
        self._metrics: dict[str, base.Metric] = {"bleu": bleu, "chrf": CHRF()}

    def as_in(self, results: Mapping[str, Any]) -> Metric | None:
        """It splits words as the stored signature says."""
        if results["metric"] != self.name:
            return None
        signature = results["signature"]["bleu"]
        return Bleu(next((code for code, name in _TOKENIZERS.items() if f"tok:{name}|" in signature), None))

    def totals(self, rows: Sequence[Row]) -> dict[str, float]:
        references, hypotheses = ([one_line(row[key]) for row in rows] for key in ("reference", "hypothesis"))
        totals: dict[str, float] = {}
        for name, metric in self._metrics.items():
            counts = metric._extract_corpus_statistics(hypotheses, [references])
            totals |= {f"{name}/{index}": sum(column) for index, column in enumerate(zip(*counts, strict=True))}
        return totals

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return {
            name: metric._compute_score_from_stats([round(v) for k, v in totals.items() if k.startswith(name)]).score
            for name, metric in self._metrics.items()
        }

    def error(self, row: Row) -> float:
        return 100 - float(self._metrics["chrf"].sentence_score(row["hypothesis"], [row["reference"]]).score)

    def annotations(self) -> dict[str, Any]:
        # A signature holds the number of references, which only scoring sets.
        self.totals([{"reference": "a", "hypothesis": "a"}])
        return {"signature": {name: str(metric.get_signature()) for name, metric in self._metrics.items()}}
