"""The report's HTML. Every text from a run passes through ``escape``."""

from collections.abc import Sequence
from html import escape

from ...recipes.asr.scoring import aligned
from .charts import COLOURS, draw
from .runs import Run, differing_keys

_WORST = 12
_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 70rem; margin: 1.5rem auto;
       padding: 0 1rem }
h1 { font-size: 1.45rem; margin: 0 } h2 { font-size: 1.1rem; margin: 1.5rem 0 .4rem } p { margin: .3rem 0 .7rem }
h1, p, td { overflow-wrap: anywhere }
.wide { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .25rem .6rem; border-bottom: 1px solid #e1e5e9 }
th, figcaption, .note { color: #56626e; font-size: .87rem } th { white-space: nowrap }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.best { background: #edf7f0; font-weight: 600 }
.key { display: inline-block; width: .7em; height: .7em; border-radius: 50%; margin-right: .45em }
.charts { display: flex; flex-wrap: wrap; gap: 1rem; margin-top: 1rem }
figure { margin: 0; flex: 1 1 24rem; max-width: 36rem } svg { width: 100%; height: auto }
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
        f'{_verdict(runs, metric)}{_ranking(runs, metric)}<div class="charts">{charts}</div>'
        f"{_worst(best, metric)}</html>\n"
    )


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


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


def _ranking(runs: Sequence[Run], metric: str) -> str:
    keys = differing_keys(runs)
    name = metric.upper()
    trained = any(run.series("train/loss")[0] for run in runs)
    columns: dict[str, list[float | None]] = {
        f"{split} {label}": [run.score(split, when) for run in runs]
        for split in ("valid", "test")
        for when, label in [("before", "before"), ("after", name)]
    }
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


def _worst(run: Run, metric: str) -> str:
    split = "valid" if run.score("test") is None else "test"
    if metric == "bleu":
        return _least_alike(run, split)
    if metric not in ("wer", "cer"):
        return _wrong(run, split)
    judged = []
    for row in run.predictions(split) if run.results else []:
        pieces = aligned(str(row.get("reference", "")), str(row["hypothesis"]), by_character=metric == "cer")
        if errors := sum(errors for _, _, errors in pieces):
            judged.append((errors, row, pieces))
    if not judged:
        return f"<h2>Worst examples</h2><p>The {split} set has no errors.</p>" if run.predictions(split) else ""
    rows = ['<tr><th>id</th><th class="number">errors</th><th>reference</th><th>hypothesis, normalised</th>']
    for errors, row, pieces in sorted(judged, key=lambda item: -item[0])[:_WORST]:
        marked = ("" if metric == "cer" else " ").join(_marked(*piece) for piece in pieces)
        cells = f'<td>{escape(str(row.get("id")))}</td><td class="number">{errors}</td>'
        rows.append(f'<tr>{cells}<td dir="auto">{escape(str(row.get("reference")))}</td><td dir="auto">{marked}</td>')
    return (
        f'<h2>Worst examples</h2><p class="note">Run {escape(run.name)} has errors in {len(judged)} {split} examples. '
        f'<del>Missed</del> and <ins>wrongly written</ins>.</p><div class="wide"><table>{"".join(rows)}</table></div>'
    )


def _least_alike(run: Run, split: str) -> str:
    from sacrebleu.metrics.chrf import CHRF

    chrf = CHRF()
    rows = run.predictions(split) if run.results else []
    judged = [(chrf.sentence_score(str(row["hypothesis"]), [str(row.get("reference", ""))]).score, row) for row in rows]
    lines = ['<tr><th>id</th><th class="number">chrF</th><th>source</th><th>reference</th><th>hypothesis</th>']
    for value, row in sorted(judged, key=lambda item: item[0])[:_WORST]:
        texts = "".join(
            f'<td dir="auto">{escape(str(row.get(key, "")))}</td>' for key in ("source", "reference", "hypothesis")
        )
        lines.append(f'<tr><td>{escape(str(row.get("id")))}</td><td class="number">{value:.1f}</td>{texts}')
    note = f'<p class="note">The {split} examples of run {escape(run.name)} with the lowest chrF.</p>'
    return f'<h2>Worst examples</h2>{note}<div class="wide"><table>{"".join(lines)}</table></div>' if judged else ""


def _wrong(run: Run, split: str) -> str:
    """For targets that are not text."""
    keys = ("id", "reference", "hypothesis")
    wrong = [row for row in run.predictions(split) if row["hypothesis"] != row.get("reference")]
    lines = ["<tr>" + "".join(f"<th>{key}</th>" for key in keys)]
    lines += ["<tr>" + "".join(f"<td>{escape(str(row.get(key)))}</td>" for key in keys) for row in wrong[:_WORST]]
    note = f'<p class="note">Run {escape(run.name)} misses {len(wrong)} {split} examples.</p>'
    return f'<h2>Wrong examples</h2>{note}<div class="wide"><table>{"".join(lines)}</table></div>' if wrong else ""


def _marked(wanted: str, written: str, errors: int) -> str:
    if not errors:
        return escape(wanted)
    return " ".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in [("del", wanted), ("ins", written)] if text)
