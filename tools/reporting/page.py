"""The report's HTML. Every text from a run passes through ``escape``."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from html import escape

from ...core.errors import InputError
from ...recipes.common.text.loops import is_looping
from .charts import COLOURS, draw
from .comparison import compare_sides, metric_of, side_of
from .examples import errors_of
from .runs import Run, differing_keys

_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 70rem; margin: 1.5rem auto;
       padding: 0 1rem }
h1 { font-size: 1.45rem; margin: 0 } h2 { font-size: 1.1rem; margin: 1.5rem 0 .4rem } p { margin: .3rem 0 .7rem }
h1, p, td { overflow-wrap: anywhere } td[dir] { min-width: 7rem }
.wide { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .25rem .6rem; border-bottom: 1px solid #e1e5e9 }
th, figcaption, .note { color: #56626e; font-size: .87rem } th { white-space: nowrap }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.best { background: #edf7f0; font-weight: 600 }
.key { display: inline-block; width: .7em; height: .7em; border-radius: 50%; margin-right: .45em }
.charts { display: flex; flex-wrap: wrap; gap: 1rem; margin-top: 1rem }
figure { margin: 0; flex: 1 1 24rem; max-width: 36rem } svg { width: 100%; height: auto }
.charts > div { flex: 1 1 18rem; min-width: 0 } h3 { font-size: .95rem; margin: 0 0 .2rem }
del { background: #fde3e3; color: #9c1f1f } ins { background: #fff0c2; color: #6b4d00 }
"""


def render(title: str, runs: Sequence[Run]) -> str:
    best = runs[0]
    metric = best.results["metric"] if best.results else "wer"
    charts = "".join(
        f"<figure>{svg}<figcaption>{escape(caption)}</figcaption></figure>"
        for caption, svg in draw(runs, metric).items()
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{escape(title)}</title><style>{_CSS}</style><h1>{escape(title)}</h1>"
        f'{_verdict(runs, metric)}{_ranking(runs, metric)}{_noise(runs)}<div class="charts">{charts}</div>'
        f"{errors_of(best, metric)}</html>\n"
    )


def _figure(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.1f}"


def _setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    return "-" if value is None else str(value)


def _verdict(runs: Sequence[Run], metric: str) -> str:
    best = runs[0]
    if best.results is None:
        return "<p>No run has a result yet.</p>"
    if best.score("valid") is None:
        return f"<p>Scored on test only, which selects nothing. {escape(metric.upper())} is in the table.</p>"
    before = best.score("valid", "before")
    lead = f"Best of {len(runs)} on valid: run {best.name}, with" if runs[1:] else "Valid"
    weights = best.folder.path / (name := str(best.results["checkpoint"]))
    text = f"{lead} {metric.upper()} {_figure(best.score('valid'))}{'' if before is None else f' (from {before:.1f})'}."
    return f"<p>{escape(text)} Weights: <code>{escape(name if not weights.exists() else str(weights))}</code></p>"


def _noise(runs: Sequence[Run]) -> str:
    """Whether the best run differs by more than noise from its start, and from the next best."""
    best = runs[0]
    paragraphs = []
    for rival, when in [(best, "before"), *((run, "after") for run in runs[1:2])]:
        with suppress(InputError):  # there is no such model, or it was scored on other examples
            b = side_of(best, None)
            a = side_of(rival, b.split, when)
            a, b = (replace(s, label=f"run {s.label}") if s.label == s.run.name else s for s in (a, b))
            found = compare_sides(a, b)
            text = f"On {a.split}, {a.label} has {found.whole.a:.1f} and {b.label} {found.whole.b:.1f}."
            if any(found.loops):
                text += f" Looping hypotheses: {found.loops[0]} and {found.loops[1]}."
            if rest := found.without_loops:
                text += f" Without their examples: {rest.a:.1f} and {rest.b:.1f}."
            paragraphs.append(f"<p>{escape(' '.join([text, *found.sentences()]))}</p>")
    return "".join(paragraphs)


def _loops(run: Run, split: str) -> tuple[int | None, float | None]:
    """The count of the result's looping hypotheses, and its score without them."""
    if run.score(split) is None or not any(map(is_looping, rows := run.predictions(split))):
        return None, None
    others = [row for row in rows if not is_looping(row)]
    return len(rows) - len(others), metric_of(side_of(run, split)).of(others) if others else None


def _ranking(runs: Sequence[Run], metric: str) -> str:
    keys = differing_keys(runs)
    name = metric.upper()
    trained = any(run.series("train/loss")[0] for run in runs)
    splits = dict.fromkeys(split for run in runs if run.results for split in run.results["after"])
    columns: dict[str, list[float | None]] = {}
    for split in splits:
        for when, label in [("before", "before"), ("after", name)]:
            columns[f"{split} {label}"] = [run.score(split, when) for run in runs]
        counts, without = zip(*(_loops(run, split) for run in runs), strict=True)
        columns |= {f"{split} loops": list(counts), f"{split} {name} without": list(without)}
    columns["train s"] = [run.results["train_seconds"] or None if run.results else None for run in runs]
    columns = {label: values for label, values in columns.items() if any(value is not None for value in values)}
    head = [f"<th>{escape(label)}</th>" for label in ("rank", "run", *keys)]
    rows = ["<tr>" + "".join([*head, *(f'<th class="number">{escape(label)}</th>' for label in columns)])]
    for place, run in enumerate(runs):
        key = (
            f'<span class="key" style="background:{COLOURS[place]}"></span>' if trained and place < len(COLOURS) else ""
        )
        cells = [str(place + 1) if run.results else "no result", key + escape(run.name)]
        cells += [escape(_setting(run.settings.get(name))) for name in keys]
        figures = "".join(f'<td class="number">{_figure(values[place])}</td>' for values in columns.values())
        start = '<tr class="best">' if run.results and not place and runs[1:] else "<tr>"
        rows.append(start + "".join(f"<td>{cell}</td>" for cell in cells) + figures)
    cut = f'<p class="note">Curves show the best {len(COLOURS)}.</p>' if trained and len(runs) > len(COLOURS) else ""
    return f'<div class="wide"><table>{"".join(rows)}</table></div>{cut}'
