"""The report's view of one run's errors. The task's metric says what an error is."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...recipes.common.run.comparing import paired
from ...recipes.common.run.runs import Run
from ...recipes.common.scoring import Metric, Row

SHOWN = 12


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    #: A cell is a number, a text, or a marked text.
    rows: Sequence[Sequence[object]]
    title: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    tables: Sequence[Table]


def errors_of(run: Run, split: str, metric: Metric | None) -> list[Section]:
    if not (metric and metric.error_name and (after := run.predictions(split))):
        return []
    before = run.before.predictions(split)
    sections = [Section("Most frequent errors", "", tables)] if (tables := _frequent(metric, before, after)) else []

    keys = [key for key in ("source", "reference") if key in after[0]]
    wrong = sorted(((error, row) for row in after if (error := metric.error(row))), key=lambda item: -item[0])
    rows = [[str(row["id"]), error, *(str(row[key]) for key in keys), metric.marked(row)] for error, row in wrong]
    note = f"{len(wrong)} of the {split} examples of {run.label} have errors."
    sections.append(Section("Worst examples", note, [Table(["id", metric.error_name, *keys, "hypothesis"], rows)]))

    if pairs := paired(before, after):
        rises = sorted(((metric.error(b) - metric.error(a), a, b) for a, b in pairs), key=lambda item: -item[0])
        rows = [
            [str(now["id"]), rise, str(now["reference"]), metric.marked(then), metric.marked(now)]
            for rise, then, now in rises
            if rise > 0
        ]
        head = ["id", f"more {metric.error_name}", "reference", "before", "after"]
        note = f"{len(rows)} of {len(pairs)} are worse than with the starting model."
        sections.append(Section("Examples that got worse", note, [Table(head, rows)]))
    return sections


def _frequent(metric: Metric, before: Sequence[Row], after: Sequence[Row]) -> list[Table]:
    """Half of the rows are the commonest before, so that what training has mended shows too."""
    sides = {"before": before, "after": after} if before else {"times": after}
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: {side: Counter() for side in sides})
    for side, rows in sides.items():
        for kind, mistake in (found for row in rows for found in metric.mistakes(row)):
            counts[kind][side][mistake] += 1
    tables = []
    for kind, own in sorted(counts.items(), reverse=True):
        commonest = dict.fromkeys(
            key for one in reversed(own.values()) for key, _ in one.most_common(SHOWN // len(own))
        )
        tables.append(Table(["", *own], [[key, *(one[key] for one in own.values())] for key in commonest], kind))
    return tables
