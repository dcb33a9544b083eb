"""Word and character error rates, as totals that add up over batches."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import jiwer

_ASIDES = re.compile(r"[<\[][^>\]]*[>\]]|\([^)]+?\)")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def normalise(text: str) -> str:
    """Whisper's basic normaliser, but with combining marks kept: they are vowels in many scripts."""
    text = unicodedata.normalize("NFKC", _ASIDES.sub("", text.lower()))
    return " ".join("".join(" " if unicodedata.category(c)[0] in "SP" else c for c in text).lower().split())


def error_totals(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    plain = [[normalise(text) for text in texts] for texts in (references, hypotheses)]
    raw = [[" ".join(text.split()) for text in texts] for texts in (references, hypotheses)]
    alignments: dict[str, jiwer.WordOutput | jiwer.CharacterOutput] = {
        "wer": jiwer.process_words(plain[0], plain[1]),
        "wer_raw": jiwer.process_words(raw[0], raw[1]),
        "cer": jiwer.process_characters(plain[0], plain[1]),
    }
    totals: dict[str, float] = {}
    for name, found in alignments.items():
        totals[f"{name}/errors"] = found.substitutions + found.deletions + found.insertions
        totals[f"{name}/length"] = found.substitutions + found.deletions + found.hits
    return totals


def error_rates(totals: Mapping[str, float]) -> dict[str, float]:
    return {
        name: 100 * totals[f"{name}/errors"] / max(totals[f"{name}/length"], 1) for name in ("wer", "wer_raw", "cer")
    }


@dataclass(frozen=True)
class ErrorRates:
    """The scorer of every speech task."""

    metric: str

    def totals(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        return error_totals(references, hypotheses)

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return error_rates(totals)

    def kinds(self, predictions: Sequence[Mapping[str, str]]) -> dict[str, float]:
        by_character = self.metric == "cer"
        process = jiwer.process_characters if by_character else jiwer.process_words
        references = [normalise(row["reference"]) for row in predictions]
        found = process(references, [normalise(row["hypothesis"]) for row in predictions])
        kinds = {name: getattr(found, name) for name in ("substitutions", "deletions", "insertions")}
        return kinds | {"characters" if by_character else "words": found.substitutions + found.deletions + found.hits}


def choose_metric(texts: Iterable[str]) -> str:
    """The metric "cer" if most letters are of scripts that put no spaces between words, else "wer"."""
    letters = [unicodedata.name(c, "") for text in texts for c in text if c.isalpha()]
    return "cer" if 2 * sum(name.startswith(_UNSPACED_SCRIPTS) for name in letters) > len(letters) else "wer"


def aligned(reference: str, hypothesis: str, by_character: bool) -> list[tuple[str, str, int]]:
    """Stretches of the normalised texts, side by side, each with its count of errors."""
    process, gap = (jiwer.process_characters, "") if by_character else (jiwer.process_words, " ")
    found = process(normalise(reference), normalise(hypothesis))
    pieces = []
    for chunk in found.alignments[0]:
        wanted = found.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        written = found.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
        pieces.append(
            (gap.join(wanted), gap.join(written), 0 if chunk.type == "equal" else max(len(wanted), len(written)))
        )
    return pieces
