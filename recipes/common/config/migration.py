"""Bringing what an earlier release stored up to date. No other file knows of those releases."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from ....core.errors import InputError
from ..schema import CONFIG_VERSION, SPLITS

#: What a speech run did where its config lacks the key. It goes on as it began.
_OF_ANY_SPEECH_RUN = {"data.hold_out": "clips"}
_OF_A_WHISPER_RUN = {
    "model.long_audio": False,
    "model.embedding_rows": "all",
    "data.restyle": False,
    "decode.cut_loops": False,
}
_HEAD_RULE = {"name": "head", "match": "head", "lr": 3e-3}
#: The data key that tells the recipe of a run which did not record it.
_RECIPES = {"language": "asr", "source_language": "translation"}
#: What the entries of data.columns stand for, where it is a list.
_LISTED_ROLES = ("audio", "text", "id", "start", "end", "duration")


@dataclass
class Migrated:
    config: dict[str, Any]
    #: The content of a checkpoint's run.json.
    notes: dict[str, Any]
    #: A sentence for each change.
    changes: list[str] = field(default_factory=list)


def migrate(config: Mapping[str, Any], record: Callable[[str], Any] = lambda name: None) -> Migrated:
    """A run's config and notes as this release would have stored them. ``record`` reads a checkpoint's JSON file."""
    run = Migrated(deepcopy(dict(config)), record("run.json") or {})
    version = config.get("config_version", 1)
    if version not in range(1, CONFIG_VERSION + 1):
        raise InputError(f"config_version is {version!r}, and this Frostline knows up to {CONFIG_VERSION}. Upgrade it.")
    if not all(isinstance(config.get(section), dict) for section in ("model", "data", "trainer")):
        raise InputError(
            "The model, data or trainer section is missing. Each checkpoint has a copy to restore it from."
        )
    if version == 1:
        _from_version_1(run)
        _note_prefix(run, record("languages.json"))
    run.config["config_version"] = CONFIG_VERSION
    return run


def migrate_results(results: dict[str, Any]) -> dict[str, Any]:
    """An earlier average's ``before`` was its plain run's score, and it did not record the starting model's."""
    return results | {"before": None, "change": {}} if "merge" in results and "plain" not in results else results


def _from_version_1(run: Migrated) -> None:
    recipe = next((name for key, name in _RECIPES.items() if key in run.config["data"]), None)
    run.notes.setdefault("recipe", recipe)
    if run.config["model"].get("family") == "t5" and run.config["trainer"].get("precision") == "fp16":
        run.config["trainer"]["precision"] = "auto"
        run.changes.append("T5 overflows in fp16, so trainer.precision is now auto.")
    _take_head_rule(run)
    if recipe != "asr":
        return
    model = run.config["model"]
    model.pop("full_share", None)
    window = model.pop("window", "trim")
    follows_rows = model.pop("row_languages", False)
    masks_padding = model.pop("mask_padding", False)
    _write_out(run, _OF_ANY_SPEECH_RUN)
    if model.get("family") == "wav2vec2" and not masks_padding:
        run.changes.append("Padding is now masked in training, so a clip no longer depends on its batch.")
    if model.get("family") != "whisper":
        for key in ("long_audio", "embedding_rows"):  # which only Whisper ever read
            model.pop(key, None)
        run.config.get("decode", {}).pop("cut_loops", None)
        return
    _write_out(run, _OF_A_WHISPER_RUN)
    if not follows_rows:
        _ignore_row_languages(run)
    model["window"] = "merged" if window == "trim" else window
    if window == "trim":
        run.changes.append(
            "model.window=trim is gone. The model now hears 30 s, as in other programs, and trains on at "
            "model.window=merged. Its stored scores are those of the trimmed window: evaluate it again."
        )
        if "data" in run.notes:  # what they were scored on can no longer be given to the model
            run.notes["data"] = dict.fromkeys(run.notes["data"], "trimmed")


def _take_head_rule(run: Migrated) -> None:
    """The classifier's own rule becomes model.head_lr, where that gives the head the same learning rate."""
    config = run.config
    rules = config.get("groups", {}).get("rules", [])
    has_adapter = config.get("adapter", {}).get("name", "none") != "none"
    default = config["adapter" if has_adapter else "model"].get("lr")
    if _HEAD_RULE not in rules:
        return
    if config["optim"].get("lr") == default and str(config["optim"].get("name")).lower().startswith("adam"):
        rules.remove(_HEAD_RULE)
        config["model"]["head_lr"] = _HEAD_RULE["lr"]
        run.changes.append("The head's rule in groups.rules is now model.head_lr, which follows optim.lr.")
    else:
        run.changes.append("The head keeps its rule in groups.rules, which counts over optim.lr.")


def _note_prefix(run: Migrated, languages: list[str] | None) -> None:
    """A T5 has learned a prefix with Whisper's names for its languages."""
    if languages and run.config["model"].get("family") == "t5":
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        names = (LANGUAGES.get(code, code).title() for code in languages)
        task = "translation_{}_to_{}".format(*languages)
        run.notes["task_specific_params"] = {task: {"prefix": "translate {} to {}: ".format(*names)}}


def _write_out(run: Migrated, values: Mapping[str, object]) -> None:
    written = []
    for key, value in values.items():
        section, name = key.split(".")
        if name not in run.config.setdefault(section, {}):
            run.config[section][name] = value
            written.append(f"{key}={str(value).lower()}")
    if written:
        run.changes.append(f"It goes on as it began, with {' '.join(written)}.")


def _ignore_row_languages(run: Migrated) -> None:
    data = run.config["data"]
    if not any(data.get(split) for split in SPLITS):
        return
    columns = data.get("columns") or {}
    by_role = columns if isinstance(columns, dict) else dict(zip(_LISTED_ROLES, columns, strict=False))
    data["columns"] = by_role | {"language": None}
    run.changes.append("It still passes over its rows' own languages, now by data.columns={language:null}.")
