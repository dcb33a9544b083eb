"""Word and character error rates, as totals that add up over batches."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, zip_longest
from typing import Any

import jiwer

from ..common.scoring import Marked, Metric, Row

_ASIDES = re.compile(r"[<\[][^>\]]*[>\]]|\([^)]+?\)")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


#: Languages that have an i with a dot and one without, in both cases.
_DOTLESS = ("tr", "az", "turkish", "azerbaijani")


def has_own_casing(language: str | None) -> bool:
    return re.split("[-_]", (language or "").lower())[0] in _DOTLESS


def normalise(text: str, language: str | None = None) -> str:
    """Whisper's basic normaliser, but with combining marks kept: they are vowels in many scripts."""
    if has_own_casing(language):
        text = unicodedata.normalize("NFC", text).translate({ord("I"): "ı", ord("İ"): "i"})
    text = unicodedata.normalize("NFKC", _ASIDES.sub("", text.lower()))
    return " ".join("".join(" " if unicodedata.category(c)[0] in "SP" else c for c in text).lower().split())


def as_words(text: str, language: str | None = None) -> str:
    """Normalised. In a script without spaces each letter, with its marks, is a word."""
    text = normalise(text, language).replace("i\u0307", "i")  # which lower() makes of İ
    if text.isascii():
        return text
    words = [""]
    for character in text:
        is_mark = unicodedata.category(character)[0] == "M"
        is_border = not is_mark and (_is_unspaced(character) or _is_unspaced(words[-1][:1] or " "))
        if character == " " or is_border:
            words.append("")
        words[-1] += character.strip()
    return " ".join(filter(None, words))


def as_characters(text: str, language: str | None = None) -> str:
    """Normalised. A space beside a script without spaces means nothing."""
    words = as_words(text, language).split()
    gaps = ("" if _is_unspaced(one[-1]) or _is_unspaced(other[0]) else " " for one, other in pairwise(words))
    return "".join(gap + word for gap, word in zip(["", *gaps], words, strict=False))


def error_totals(
    references: Sequence[str], hypotheses: Sequence[str], languages: Sequence[str | None] = ()
) -> dict[str, float]:
    sides = (references, hypotheses)
    languages = languages or [None] * len(references)
    words = [list(map(as_words, texts, languages)) for texts in sides]
    characters = [list(map(as_characters, texts, languages)) for texts in sides]
    raw = [[" ".join(text.split()) for text in texts] for texts in sides]
    alignments: dict[str, jiwer.WordOutput | jiwer.CharacterOutput] = {
        "wer": jiwer.process_words(words[0], words[1]),
        "wer_raw": jiwer.process_words(raw[0], raw[1]),
        "cer": jiwer.process_characters(characters[0], characters[1]),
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


@dataclass
class ErrorRates(Metric):
    #: "wer" or "cer"
    name: str
    error_name = "errors"
    #: Past this, an error rate only measures how long a wrong text is.
    useless = 100

    def as_in(self, results: Mapping[str, Any]) -> Metric | None:
        return ErrorRates(results["metric"]) if results["metric"] in ("wer", "cer") else None

    def scores(self, totals: Mapping[str, float]) -> dict[str, float]:
        return error_rates(totals)

    def totals(self, rows: Sequence[Row]) -> dict[str, float]:
        return error_totals(*([row.get(key, "") for row in rows] for key in ("reference", "hypothesis", "language")))

    def details(self, rows: Sequence[Row]) -> dict[str, float]:
        by_character = self.name == "cer"
        found = _processed(rows, by_character)
        kinds = {name: getattr(found, name) for name in ("substitutions", "deletions", "insertions")}
        return kinds | {"characters" if by_character else "words": found.substitutions + found.deletions + found.hits}

    def error(self, row: Row) -> float:
        return len(self.mistakes(row))

    def mistakes(self, row: Row) -> list[tuple[str, str]]:
        found = []
        for wanted, written in self._aligned(row):
            for one, other in zip_longest(wanted, written) if wanted != written else ():
                kind = "Substitutions" if one and other else "Deletions" if one else "Insertions"
                found.append((kind, " → ".join(unit.replace(" ", "␣") for unit in (one, other) if unit)))
        return found

    def marked(self, row: Row) -> Marked:
        """Normalised, with what it misses and what it adds."""
        gap = "" if self.name == "cer" else " "
        pieces = []
        for wanted, written in self._aligned(row):
            for kind, units in [("del", wanted), ("ins", written)] if wanted != written else [("", wanted)]:
                pieces += [(kind, gap.join(units)), ("", gap)] if units else []
        return pieces[:-1]

    def _aligned(self, row: Row) -> list[tuple[list[str], list[str]]]:
        """Stretches of the normalised reference and hypothesis, side by side."""
        found = _processed([row], self.name == "cer")
        wanted, written = found.references[0], found.hypotheses[0]
        return [
            (wanted[chunk.ref_start_idx : chunk.ref_end_idx], written[chunk.hyp_start_idx : chunk.hyp_end_idx])
            for chunk in found.alignments[0]
        ]


def choose_metric(texts: Iterable[str]) -> str:
    """The metric "cer" if most letters are of scripts that put no spaces between words, else "wer"."""
    letters = [c for text in texts for c in text if c.isalpha()]
    return "cer" if 2 * sum(map(_is_unspaced, letters)) > len(letters) else "wer"


def _processed(rows: Sequence[Row], by_character: bool) -> jiwer.WordOutput | jiwer.CharacterOutput:
    process, plain = (jiwer.process_characters, as_characters) if by_character else (jiwer.process_words, as_words)
    sides = ([plain(str(row.get(key, "")), row.get("language")) for row in rows] for key in ("reference", "hypothesis"))
    return process(next(sides), next(sides))


@cache
def _is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
