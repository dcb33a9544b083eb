"""An export from start to end: check its target, find its scores, and write it."""

import logging
from pathlib import Path

from ...core.checkpoint import save_checkpoint
from ...core.errors import InputError
from ...core.storage import store
from ...core.storage.stored import Checkpoint
from ...core.training.ranks import pick_device
from ...recipes.common.cli.console import say
from ...recipes.common.config.values import changed
from ...recipes.common.jobs.export import write_published
from ...recipes.common.jobs.infer import load_task
from ...recipes.common.recipe import BuildTask, Recipe
from ...recipes.common.run.folder import RunFolder
from ...recipes.common.run.workspace import score
from ...recipes.common.schema import Config
from .card import CARD, MARK, Scores, model_card

log = logging.getLogger(__name__)


def check_target(out: Path) -> None:
    """Only an earlier export may be replaced."""
    is_export = (out / CARD).is_file() and MARK.encode() in (out / CARD).read_bytes()
    if out.exists() and not is_export and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists, and is not an earlier export. Choose another --out.")
    store.check_outside(out)


def export(recipe: Recipe, config: Config, checkpoint: Path, out: Path, layout: str | None) -> None:
    task = load_task(config, checkpoint, recipe.build, (), pick_device("cpu"))
    published = None if layout == "frostline" else task.publish()
    if layout == "transformers" and published is None:
        raise InputError(f"transformers has no class for this {config.model.name}. Leave --format out.")
    if out.is_dir() and any(out.iterdir()) and store.is_checkpoint(out) != (published is None):
        raise InputError(f"{out} holds an export in the other format. Choose another --out.")
    scores = _recorded(checkpoint)
    as_published = changed(config, config.keys_of_weights(None) if published else {})
    manner = published.manner if published and as_published != config else ""
    if manner or not scores:
        scores |= _measured(as_published, checkpoint, recipe.build, f"valid {manner}".strip())
    source = Checkpoint.open(checkpoint)
    usage = f"frostline evaluate {recipe.name} run=THIS_FOLDER data.test=PATH"
    if recipe.inference:
        usage = f"frostline {recipe.inference.name} run=THIS_FOLDER {recipe.inference.usage}"
    card = model_card(out.name, config, source, task, scores, published, usage).encode()
    if published is None:
        save_checkpoint(out, task.model, step=source.step, files=source.side_files() | {CARD: card})
    else:
        write_published(out, task.model, {**published.files, CARD: card})
    for label, row in scores.items():
        say(f"{label}: {', '.join(f'{name.upper()} {value:.1f}' for name, value in row.items())}")


def _recorded(checkpoint: Path) -> Scores:
    """The scores of its run, if these weights are that run's result."""
    for run in checkpoint.parents[:2]:
        results = RunFolder(run).read_results()
        if isinstance(results, dict) and run / str(results.get("checkpoint")) == checkpoint:
            return dict(results["after"])
    return {}


def _measured(config: Config, checkpoint: Path, build: BuildTask, label: str) -> Scores:
    try:
        task = load_task(config, checkpoint, build, ("valid",), pick_device("auto"))
        return {label: score(task, "valid", "fp32").scores}
    except InputError as error:
        reason = str(error).partition("\n")[0]
        log.warning("There is no score for %s, since the run's data cannot be read: %s", label, reason)
        return {}
