"""What a job prints of its results.json."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from .console import table

Results = Mapping[str, Any]


def training_summary(results: Results) -> str:
    lines = [_scores(results), *_loops(results), f"{results['steps']} steps in {results['train_seconds']:.0f} s."]
    if results["skipped_steps"]:
        lines.append(f"{results['skipped_steps']} steps were skipped: their gradients were not finite.")
    step = PurePosixPath(results["checkpoint"]).name.removeprefix("step-")
    if found := results.get("candidates"):
        live, averaged = (found[kind]["valid"][results["metric"]] for kind in ("live", "averaged"))
        chosen = f"checkpoint of step {int(step)}" if step.isdigit() else "running average"
        lines.append(
            f"On valid, best checkpoint {live:.1f} and running average {averaged:.1f}. The result is the {chosen}."
        )
    elif int(step) != results["steps"]:
        lines.append(f"The result is the checkpoint of step {int(step)}, which is the best on valid.")
    lines += _verdicts(results, "The result", "the starting model")
    if any(change["better"] == "a" for change in results.get("change", {}).values()):
        lines.append("Try a lower optim.lr, more data, or freezing more.")
    return "\n".join(lines)


def averaging_summary(results: Results) -> str:
    return "\n".join([_scores(results), *_loops(results), *_verdicts(results, "The average", "the run's own result")])


def evaluation_summary(results: Results) -> str:
    metric = results["metric"]
    after = results["after"]
    bounds = f"{metric}_low", f"{metric}_high"
    rows = [["", *after]]
    for name in next(iter(after.values())):
        if name not in bounds:
            values = [scores[name] for scores in after.values()]
            rows.append([name, *(f"{value:.2f}" if isinstance(value, float) else str(value) for value in values)])
        if name == metric and results["before"]:
            rows.append(["  starting model", *(f"{results['before'][split][name]:.2f}" for split in after)])
        if name == metric and all(bounds[0] in scores for scores in after.values()):
            rows.append(["  95% interval", *(f"{s[bounds[0]]:.2f} to {s[bounds[1]]:.2f}" for s in after.values())])
    signatures = [f"{name}: {text}" for name, text in results.get("signature", {}).items()]
    verdicts = _verdicts(results, "The result", "the starting model")
    return "\n".join([table(rows, right=range(1, len(after) + 1)), *_loops(results), *verdicts, *signatures])


def sample_size(found: Mapping[str, Any]) -> str:
    """As in "400 examples of 12 speakers", where speakers are what was resampled."""
    unit = found.get("unit", "examples")
    return f"{found['examples']} examples" + ("" if unit == "examples" else f" of {found['units']} {unit}")


def _scores(results: Results) -> str:
    metric = results["metric"]
    spread = results.get("spread", {})
    rows = [["", "before", "after", "95% interval" if spread else "", ""]]
    for split, scores in results["after"].items():
        before = (results["before"] or {}).get(split, {}).get(metric)
        rows.append([f"{split} {metric.upper()}", "-" if before is None else f"{before:.1f}", f"{scores[metric]:.1f}"])
        own = spread.get(split)
        rows[-1] += [f"{own['low']:.1f} to {own['high']:.1f}", f"on {sample_size(own)}"] if own else ["", ""]
    return table(rows, right=[1, 2, 3])


def _loops(results: Results) -> list[str]:
    lines = []
    for split, found in results.get("loops", {}).items():
        counts = _before_and_after(found["hypotheses"], "d")
        line = f"Looping hypotheses on {split}: {counts}."
        if found["without"]:
            scores = _before_and_after(found["without"], ".1f")
            line += f" {results['metric'].upper()} on the other {found['other_examples']} examples: {scores}."
        lines.append(line)
    return lines


def _before_and_after(figures: Mapping[str, float], style: str) -> str:
    labelled = "before" in figures
    return ", ".join(f"{figure:{style}}" + (f" {when}" if labelled else "") for when, figure in figures.items())


def _verdicts(results: Results, subject: str, rival: str) -> list[str]:
    words = {
        "a": f"{subject} is worse than {rival} on",
        "b": f"{subject} is better than {rival} on",
        None: "The change is within noise on",
    }
    return [
        f"{words[change['better']]} {split}: {change['difference']:+.1f} "
        f"(95% interval {change['low']:+.1f} to {change['high']:+.1f}, on {sample_size(change)})."
        for split, change in results.get("change", {}).items()
    ]
