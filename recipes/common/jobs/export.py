"""A folder that other programs, or other machines, can run a trained model from."""

import json
import logging
import os
import re
import tempfile
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path

import yaml

from ....core import InputError, save_checkpoint
from ....core.names import Names
from ....core.storage import store
from ....core.storage.store_write import write_safetensors
from ....core.training.ranks import pick_device
from ..cli.console import say
from ..recipe import BuildTask, Published, RecipeTask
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
    if store.is_checkpoint(out.parent):
        raise InputError(f"{out} lies inside a checkpoint. Choose another --out.")


def export(config: Config, checkpoint: Path, build: BuildTask, out: Path, layout: str | None, usage: str) -> None:
    """``usage`` is the command that runs a folder of our own layout."""
    config.trainer.device, config.trainer.precision = "auto", "fp32"
    task = load_task(deepcopy(config), checkpoint, build, (), pick_device("cpu"))
    published = None if layout == "frostline" else task.publish()
    if layout == "transformers" and published is None:
        raise InputError(f"transformers has no class for this {config.model.name}. Leave --format out.")
    if out.is_dir() and any(out.iterdir()) and store.is_checkpoint(out) != (published is None):
        raise InputError(f"{out} holds an export in the other format. Choose another --out.")
    scores, difference = _recorded(checkpoint), published and task.run_as_published()
    if difference or not scores:
        scores |= _measured(config, checkpoint, build, difference or "")
    card = _card(out.name, config, store.Stored(checkpoint), task, scores, published, usage).encode()
    if published is None:
        source = store.Stored(checkpoint)
        files = {name: source.file(name).read_bytes() for name in source.meta["files"] if name not in store.RESERVED}
        save_checkpoint(out, task.model, step=source.step, files=files | {CARD: card})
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


def _measured(config: Config, checkpoint: Path, build: BuildTask, difference: str) -> Scores:
    label = f"valid {difference}".strip()
    try:
        task = load_task(deepcopy(config), checkpoint, build, ("valid",), pick_device("auto"))
        if difference:
            task.run_as_published()
        return {label: score(task, "valid", "fp32").scores}
    except InputError as error:
        log.warning(
            "There is no score for %s, since the run's data cannot be read: %s", label, str(error).partition("\n")[0]
        )
        return {}


def _write_published(out: Path, task: RecipeTask, files: Mapping[str, bytes]) -> None:
    index = Names(task.model)
    # transformers loads weights in the type that the config names, and ours are fp32.
    settings = {
        key: value
        for key, value in json.loads(files["config.json"]).items()
        if key not in ("torch_dtype", "_name_or_path")
    }
    settings |= {"dtype": "float32", "architectures": [type(task.model).__name__]}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        (draft := Path(scratch, "export")).mkdir()
        write_safetensors(
            draft / "model.safetensors", {n: t for n, t in index.stored.items() if index.main_stored(n) == n}
        )
        for name, content in {**files, "config.json": json.dumps(settings, indent=2).encode()}.items():
            (draft / name).write_bytes(content)
        if out.exists():  # whatever else the user keeps there stays
            for file in draft.iterdir():
                file.replace(out / file.name)
        else:
            draft.rename(out)


def _card(
    title: str,
    config: Config,
    source: store.Stored,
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
    results = (
        "\n".join(f"| {' | '.join(row)} |" for row in rows)
        if scores
        else "The data was not at hand, so there are none."
    )
    example = (
        f'```python\nFOLDER = "path/to/this/folder"\n{published.usage}\n```' if published else f"```sh\n{usage}\n```"
    )
    return (
        f"---\n{yaml.safe_dump(metadata)}---\n\n# {_literal(title)}\n\n"
        f"{_MARK}: {_literal(os.path.basename(base))}, trained for {source.step} steps on {_literal(named('train'))}"
        f"{', then averaged' if 'inputs' in source.meta else ''}.\n\n"
        f"## Scores\n\n{results}\n{signatures}\n## Use\n\n{example}\n"
    )


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(text.split()))
