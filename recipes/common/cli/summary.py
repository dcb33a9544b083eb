"""What a job prints of its results.json."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from .console import figure, table

Results = Mapping[str, Any]


def training_summary(results: Results) -> str:
    lines = [_scores(results), *_loops(results), f"{results['steps']} steps in {results['train_seconds']:.0f} s."]
    if results["skipped_steps"]:
        lines.append(f"{results['skipped_steps']} steps were skipped: their gradients were not finite.")
    step = PurePosixPath(results["checkpoint"]).name.removeprefix("step-")
    if found := results.get("candidates"):
        live, averaged = (found[kind]["valid"][results["metric"]] for kind in ("live", "averaged"))
        chosen = f"checkpoint of step {int(step)}" if step.isdigit() else "running average"
        is_behind = averaged < live if results["higher_is_better"] else averaged > live
        reason = ", since that gap is within noise" if is_behind and not step.isdigit() else ""
        scores = f"On valid, best checkpoint {live:.1f} and running average {averaged:.1f}."
        lines.append(f"{scores} The result is the {chosen}{reason}.")
    elif int(step) != results["steps"]:
        lines.append(f"The result is the checkpoint of step {int(step)}, which is the best on valid.")
    lines += _verdicts(results)
    if any(change["better"] == "a" for change in results.get("change", {}).values()):
        lines.append("Try a lower optim.lr, more data, or freezing more.")
    return "\n".join(lines)


def averaging_summary(results: Results) -> str:
    return "\n".join([_scores(results), *_loops(results), *_verdicts(results, "change_from_plain", "the plain run")])


def evaluation_summary(results: Results) -> str:
    after = results["after"]
    rows = [[name, *(figure(own.get(name)) for own in after.values())] for name in next(iter(after.values()))]
    details = table([["", *after], *rows], right=range(1, len(after) + 1))
    signatures = [f"{name}: {text}" for name, text in results.get("signature", {}).items()]
    return "\n".join([details, "", _scores(results), *_loops(results), *_verdicts(results), *signatures])


def sample_size(found: Mapping[str, Any]) -> str:
    """As in "400 examples of 12 speakers", where speakers are what was resampled."""
    unit = found.get("unit", "examples")
    return f"{found['examples']} examples" + ("" if unit == "examples" else f" of {found['units']} {unit}")


def _scores(results: Results) -> str:
    metric = results["metric"]
    spread = results.get("spread", {})
    models = [model for model in ("before", "plain", "after") if model in results]
    rows = [["", *models, "95% interval" if spread else "", ""]]
    for split in results["after"]:
        scores = [(results[model] or {}).get(split, {}).get(metric) for model in models]
        own = spread.get(split)
        interval = [f"{own['low']:.1f} to {own['high']:.1f}", f"on {sample_size(own)}"] if own else ["", ""]
        rows.append([f"{split} {metric.upper()}", *map(figure, scores), *interval])
    return table(rows, right=range(1, len(models) + 2))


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


def _verdicts(results: Results, key: str = "change", rival: str = "the starting model") -> list[str]:
    words = {
        "a": f"The result is worse than {rival} on",
        "b": f"The result is better than {rival} on",
        None: f"The change from {rival} is within noise on",
    }
    return [
        f"{words[change['better']]} {split}: {change['difference']:+.1f} "
        f"(95% interval {change['low']:+.1f} to {change['high']:+.1f}, on {sample_size(change)})."
        for split, change in results.get(key, {}).items()
    ]
