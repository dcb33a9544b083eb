"""The report's page. Its template escapes every text."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...core.errors import InputError
from ...recipes.common.cli.console import figure
from ...recipes.common.run.folder import RunFolder
from ...recipes.common.run.ranking import Ranking, weights_of
from ...recipes.common.run.runs import Run, differing_keys, read_jobs, read_run
from .charts import COLOURS, draw
from .comparison import compare_runs, metric_of, usual_split
from .examples import SHOWN, errors_of


def render(folders: Sequence[Path]) -> str:
    runs = [run for folder in folders for run in _runs_in(folder, is_alone=len(folders) == 1)]
    finished = [run for run in runs if run.results]
    if len(names := sorted({run.results["metric"] for run in finished})) > 1:
        raise InputError(f"These runs are scored by {' and '.join(names)}. Report on each kind separately.")
    ranking = Ranking(runs, metric_of(finished[0]) if finished else None)
    best = ranking.winner or (finished or runs)[0]
    charts, has_curves = draw(ranking.runs)
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    environment.filters |= {"figure": figure, "setting": _setting}
    return environment.get_template("report.html.j2").render(
        title=", ".join(folder.resolve().name for folder in folders),
        ranking=ranking,
        weights=ranking.winner and weights_of(ranking.winner),
        keys=differing_keys(runs),
        columns=ranking.columns(dict.fromkeys(split for run in finished for split in run.results["after"])),
        colours=COLOURS if has_curves else (),
        comparisons=_noise(best, ranking),
        charts=charts,
        sections=errors_of(best, usual_split(best), ranking.metric),
        shown=SHOWN,
    )


def _runs_in(folder: Path, is_alone: bool) -> list[Run]:
    name = folder.resolve().name
    if RunFolder(folder).config.is_file():
        return [read_run(name, folder)]
    if not (jobs := read_jobs(folder, "" if is_alone else f"{name}/")):
        fault = "is neither a run nor a sweep: it has no config.yaml" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {fault}.")
    return jobs


def _setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    return "-" if value is None else str(value)


def _noise(best: Run, ranking: Ranking) -> list[str]:
    """Whether the best run differs by more than noise from its start, from the next setting, and from a plain run."""
    others = [group[0] for group in ranking.groups[1:]] or [run for run in ranking.runs if run is not best]
    rivals = [best.before, *others[:1], *[run for run in others[1:] if run.model == "plain"][:1]]
    paragraphs = []
    for rival in rivals:
        with suppress(InputError):  # there is no such model, or it was scored on other examples
            found = compare_runs(rival, best, usual_split(best), ranking.metric, (rival.label, best.label))
            text = f"On {found.split}, {rival.label} has {found.whole.a:.1f} and {best.label} {found.whole.b:.1f}."
            paragraphs.append(" ".join([text, *found.sentences()]))
    return paragraphs
