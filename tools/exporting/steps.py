"""An export from start to end: check its target, find its scores, and write it."""

import logging
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.checkpoint import save_checkpoint
from ...core.errors import InputError
from ...core.storage import store
from ...core.storage.atomic import replacing
from ...core.storage.stored import Checkpoint
from ...core.training.ranks import pick_device
from ...recipes.asr.whisper.task import WhisperTask
from ...recipes.common.cli.console import say
from ...recipes.common.config.values import changed
from ...recipes.common.jobs.infer import load_task
from ...recipes.common.models import peft
from ...recipes.common.recipe import BuildTask, Published, Recipe, RecipeTask
from ...recipes.common.run.folder import RunFolder
from ...recipes.common.run.results import reporting, score
from ...recipes.common.schema import Config
from . import adapter, ctranslate
from .card import CARD, MARK, Scores, model_card
from .proof import Proof
from .published import write_published

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    #: None for the model's usual one.
    layout: str | None
    #: For the check of a Whisper: another corpus, and the most clips.
    data: Path | None
    clips: int


def check_target(out: Path) -> None:
    """Only an earlier export may be replaced."""
    is_export = (out / CARD).is_file() and MARK.encode() in (out / CARD).read_bytes()
    if out.exists() and not is_export and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists, and is not an earlier export. Choose another --out.")
    store.check_outside(out)


def export(recipe: Recipe, config: Config, checkpoint: Path, out: Path, request: Request) -> None:
    task = load_task(config, checkpoint, recipe.build, (), pick_device("cpu"))
    published = None if request.layout == "frostline" else task.publish()
    layout = request.layout or ("transformers" if published else "frostline")
    _check_layout(layout, task, published, out)
    proof = None
    if published and isinstance(task, WhisperTask) and layout != "peft":
        proof = Proof(task, layout == "ctranslate2", request.data, request.clips)
    elif request.data:
        raise InputError("--data is for a Whisper that goes to another program. Score others with evaluate.py.")
    split, examples = proof.held_out() if proof else ("", [])
    scores = _own_scores(config, checkpoint, recipe.build, published)
    source = Checkpoint.open(checkpoint)
    if published and proof and proof.in_faster_whisper:
        published = replace(
            published, usage=ctranslate.usage(proof.options()), card={**published.card, "library_name": layout}
        )
    if published and layout == "peft":
        metadata = {**published.card, "library_name": layout}
        published = replace(published, usage=adapter.usage(task, config.model.name), card=metadata)

    def card() -> bytes:
        return model_card(out.name, config, source, task, scores, published, _usage(recipe)).encode()

    if published is None:
        save_checkpoint(out, task.model, step=source.step, files=source.side_files() | {CARD: card()})
    elif layout == "peft":
        adapter.write_adapter(out, task, source, config.model.name, {CARD: card()})
    elif layout == "transformers":
        write_published(out, task.model, {**published.files, CARD: card()})
    else:
        with tempfile.TemporaryDirectory() as scratch:
            write_published(Path(scratch), task.model, published.files)
            ctranslate.convert(Path(scratch), out)
        _write_card(out, card())
    for label, row in scores.items():
        say(f"{label}: {', '.join(f'{name.upper()} {value:.1f}' for name, value in row.items())}")
    if proof and examples:
        found = proof.scores(out, split, examples)
        if not request.data:  # the card tells of the run's own data
            scores |= found
            _write_card(out, card())


def _check_layout(layout: str, task: RecipeTask, published: Published | None, out: Path) -> None:
    if layout in ("transformers", "peft") and published is None:
        raise InputError("transformers has no class for this model. Leave --format out.")
    if layout == "ctranslate2" and not isinstance(task, WhisperTask):
        raise InputError("--format ctranslate2 is for Whisper. Leave --format out.")
    present = "ctranslate2" if (out / ctranslate.WEIGHTS).exists() else "transformers"
    present = "peft" if peft.is_adapter(out) else present
    if out.is_dir() and any(out.iterdir()) and layout != ("frostline" if store.is_checkpoint(out) else present):
        raise InputError(f"{out} holds an export in another format. Choose another --out.")


def _usage(recipe: Recipe) -> str:
    """The command that runs a folder of our own layout."""
    if recipe.inference:
        return f"frostline {recipe.inference.name} run=THIS_FOLDER {recipe.inference.usage}"
    return f"frostline evaluate {recipe.name} run=THIS_FOLDER data.test=PATH"


def _write_card(out: Path, card: bytes) -> None:
    with replacing(out / CARD) as draft:
        draft.write_bytes(card)


def _own_scores(config: Config, checkpoint: Path, build: BuildTask, published: Published | None) -> Scores:
    scores = _recorded(checkpoint)
    as_published = changed(config, config.keys_of_weights(None) if published else {})
    manner = published.manner if published and as_published != config else ""
    if manner or not scores:
        scores |= _measured(as_published, checkpoint, build, f"valid {manner}".strip())
    return scores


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
        return {label: score(reporting(task, config), "valid", "fp32").scores}
    except InputError as error:
        reason = str(error).partition("\n")[0]
        log.warning("There is no score for %s, since the run's data cannot be read: %s", label, reason)
        return {}
