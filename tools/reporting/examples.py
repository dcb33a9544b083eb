"""The report's view of one run's errors."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from ...recipes.asr.scoring import aligned
from ...recipes.common.run.comparing import paired
from ...recipes.common.scoring import Row
from .runs import Run

SHOWN = 12
#: A kind of error -> how often each was made.
Tally = dict[str, Counter[str]]
#: A text in pieces, each after its kind: "del" for missed, "ins" for wrongly written, or "".
Marked = list[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    #: A cell is a number, a text, or a marked text.
    rows: Sequence[Sequence[object]]
    title: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    note: str | Marked
    tables: Sequence[Table]


def errors_of(run: Run, metric: str) -> list[Section]:
    split = "valid" if run.score("test") is None else "test"
    if not (after := run.predictions(split) if run.results else []):
        return []
    before = run.predictions(split, "before") if run.score(split, "before") is not None else []
    where = f"the {split} examples of run {run.name}"
    if metric == "bleu":
        return _translations(before, after, where)
    if metric in ("wer", "cer"):
        return _transcripts(before, after, where, by_character=metric == "cer")
    return _labels(before, after, where) if metric == "accuracy" else []


def _transcripts(before: Sequence[Row], after: Sequence[Row], where: str, by_character: bool) -> list[Section]:
    def errors(row: Row) -> int:
        return sum(count for _, _, count in aligned(row, by_character))

    marked = partial(_marked, by_character=by_character)

    def tally(rows: Sequence[Row]) -> Tally:
        found: Tally = {kind: Counter() for kind in ("Substitutions", "Deletions", "Insertions")}
        for wanted, written, count in (piece for row in rows for piece in aligned(row, by_character)):
            for one, other in zip_longest(wanted, written) if count else ():
                kind = "Substitutions" if one and other else "Deletions" if one else "Insertions"
                found[kind][" → ".join(unit.replace(" ", "␣") for unit in (one, other) if unit)] += 1
        return found

    wrong = _ranked(after, errors)
    rows = [[_text(row, "id"), count, _text(row, "reference"), marked(row)] for count, row in wrong]
    note = [
        ("", f"{len(wrong)} of {where} have errors. "),
        ("del", "Missed"),
        ("", " and "),
        ("ins", "wrongly written"),
    ]
    return [
        *_frequent("Most frequent errors", tally(before) if before else None, tally(after)),
        _section("Worst examples", note, ["id", "errors", "reference", "hypothesis, normalised"], rows),
        *_worse(before, after, errors, marked, "more errors"),
    ]


def _translations(before: Sequence[Row], after: Sequence[Row], where: str) -> list[Section]:
    from sacrebleu.metrics.chrf import CHRF

    chrf = CHRF()

    def lost(row: Row) -> float:
        return 100 - float(chrf.sentence_score(str(row["hypothesis"]), [str(row.get("reference", ""))]).score)

    keys = ("source", "reference", "hypothesis")
    rows = [[_text(row, "id"), 100 - value, *(_text(row, key) for key in keys)] for value, row in _ranked(after, lost)]
    worst = _section("Worst examples", f"Of {where}, those with the lowest chrF.", ["id", "chrF", *keys], rows)
    return [worst, *_worse(before, after, lost, lambda row: _text(row, "hypothesis"), "chrF lost")]


def _labels(before: Sequence[Row], after: Sequence[Row], where: str) -> list[Section]:
    def is_wrong(row: Row) -> int:
        return int(row["hypothesis"] != row.get("reference"))

    keys = [key for key in ("id", "source", "reference", "hypothesis") if key in after[0]]
    wrong = list(filter(is_wrong, after))
    confusions = {"Wanted → given": Counter(f"{row.get('reference')} → {row['hypothesis']}" for row in wrong)}
    rows = [[_text(row, key) for key in keys] for row in wrong]
    return [
        *_frequent("Classes most often confused", None, confusions),
        _section("Wrong examples", f"{len(wrong)} of {where} are wrong.", keys, rows),
        *_worse(before, after, is_wrong, lambda row: _text(row, "hypothesis"), "now wrong"),
    ]


def _frequent(title: str, before: Tally | None, after: Tally) -> list[Section]:
    """Half of the rows are the commonest before, so that what training has mended shows too."""
    tables = []
    for kind, now in after.items():
        counts = [before[kind], now] if before else [now]
        commonest = dict.fromkeys(key for own in counts[::-1] for key, _ in own.most_common(SHOWN // len(counts)))
        rows = [[key, *(own[key] for own in counts)] for key in commonest]
        head = ["", *(["before", "after"] if before else ["times"])]
        tables += [Table(head, rows, kind)] if rows else []
    return [Section(title, "", tables)] if tables else []


def _worse(
    before: Sequence[Row],
    after: Sequence[Row],
    cost: Callable[[Row], float],
    show: Callable[[Row], object],
    measure: str,
) -> list[Section]:
    if not (pairs := paired(before, after)):
        return []
    rises = sorted(((cost(now) - cost(then), then, now) for then, now in pairs), key=lambda item: -item[0])
    rows = [
        [_text(now, "id"), rise, _text(now, "reference"), show(then), show(now)]
        for rise, then, now in rises
        if rise > 0
    ]
    note = f"{len(rows)} of {len(pairs)} are worse than with the starting model."
    return [_section("Examples that got worse", note, ["id", measure, "reference", "before", "after"], rows)]


def _ranked(rows: Iterable[Row], cost: Callable[[Row], float]) -> list[tuple[float, Row]]:
    return sorted(((value, row) for row in rows if (value := cost(row))), key=lambda item: -item[0])


def _section(title: str, note: str | Marked, head: Sequence[str], rows: Sequence[Sequence[object]]) -> Section:
    return Section(title, note, [Table(head, rows)])


def _text(row: Row, key: str) -> str:
    return str(row.get(key, ""))


def _marked(row: Row, by_character: bool) -> Marked:
    """The normalised hypothesis, with what it misses and what it adds."""
    gap = "" if by_character else " "
    pieces = []
    for wanted, written, errors in aligned(row, by_character):
        for kind, units in [("del", wanted), ("ins", written)] if errors else [("", wanted)]:
            pieces += [(kind, gap.join(units)), ("", gap)] if units else []
    return pieces[:-1]
