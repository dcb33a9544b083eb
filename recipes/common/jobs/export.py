"""A folder that other programs, or other machines, can run a trained model from."""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import yaml

from ....core import InputError, save_checkpoint
from ....core.names import Names
from ....core.storage import store
from ....core.storage.atomic import replacing
from ....core.storage.stored import Checkpoint
from ....core.storage.writing import write_safetensors
from ....core.training.ranks import pick_device
from ..cli.console import say
from ..config.values import changed
from ..recipe import BuildTask, Published, Recipe, RecipeTask
from ..run.folder import RunFolder
from ..run.workspace import score
from ..schema import Config
from .infer import load_task

log = logging.getLogger(__name__)

CARD = "README.md"
_MARK = "Exported by Frostline"
#: A row's label -> its scores.
Scores = dict[str, Mapping[str, float]]


def check_target(out: Path) -> None:
    """Only an earlier export may be replaced."""
    is_export = (out / CARD).is_file() and _MARK.encode() in (out / CARD).read_bytes()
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
    card = _card(out.name, config, source, task, scores, published, usage).encode()
    if published is None:
        save_checkpoint(out, task.model, step=source.step, files=source.side_files() | {CARD: card})
    else:
        _write_published(out, task, {**published.files, CARD: card})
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


def _write_published(out: Path, task: RecipeTask, files: Mapping[str, bytes]) -> None:
    index = Names(task.model)
    # transformers loads weights in the type that the config names, and ours are fp32.
    stored = json.loads(files["config.json"])
    settings = {key: value for key, value in stored.items() if key not in ("torch_dtype", "_name_or_path")}
    settings["dtype"] = "float32"
    tensors = {name: tensor for name, tensor in index.stored.items() if index.main_stored(name) == name}
    with ExitStack() as drafts:
        folder = out if out.exists() else drafts.enter_context(replacing(out))  # what else the user keeps there stays
        write_safetensors(drafts.enter_context(replacing(folder / "model.safetensors")), tensors)
        for name, content in {**files, "config.json": json.dumps(settings, indent=2).encode()}.items():
            drafts.enter_context(replacing(folder / name)).write_bytes(content)


def _card(
    title: str,
    config: Config,
    source: Checkpoint,
    task: RecipeTask,
    scores: Scores,
    published: Published | None,
    usage: str,
) -> str:
    """It names files without their folders, since a card is made to be shared."""
    base, data = config.model.name, config.data
    metadata = {"library_name": "transformers", **published.card} if published else {"library_name": "frostline"}
    if published and not os.path.isabs(base) and "/" in base:
        metadata["base_model"] = base

    def named(split: str) -> str:
        given = getattr(data, split) or (data.train and f"a part of {named('train')}") or data.demo
        return ", ".join(map(os.path.basename, given if isinstance(given, list) else [given]))

    names = list(next(iter(scores.values()), []))
    rows = [["Split", "Data", *map(str.upper, names)], ["---", "---", *["--:"] * len(names)]]
    rows += [
        [label, _literal(named(label.split()[0])), *(f"{row[name]:.1f}" for name in names)]
        for label, row in scores.items()
    ]
    signatures = "".join(f"\n{name}: `{text}`\n" for name, text in task.annotations().get("signature", {}).items())
    results = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if not scores:
        results = "The data was not at hand, so there are none."
    example = f"```sh\n{usage}\n```"
    if published:
        example = f'```python\nFOLDER = "path/to/this/folder"\n{published.usage}\n```'
    return (
        f"---\n{yaml.safe_dump(metadata)}---\n\n# {_literal(title)}\n\n"
        f"{_MARK}: {_literal(os.path.basename(base))}, trained for {source.step} steps on {_literal(named('train'))}"
        f"{', then averaged' if source.inputs else ''}.\n\n"
        f"## Scores\n\n{results}\n{signatures}\n## Use\n\n{example}\n"
    )


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(text.split()))
