"""A model's files, from a folder or from the Hugging Face hub."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ....core.storage.store import expanded

log = logging.getLogger(__name__)

_WEIGHTS = [
    ["model.safetensors"],
    ["model.safetensors.index.json", "model-*.safetensors"],
    ["pytorch_model.bin"],
    ["pytorch_model.bin.index.json", "pytorch_model-*.bin"],
]


def fetch(name: str, choices: Sequence[Sequence[str]]) -> Path:
    """A folder with the files of model ``name`` that match the first of ``choices`` that it has.

    A choice is a list of patterns, and the model has it if it has the choice's first file.
    """
    folder = expanded(name)
    if folder.is_dir():
        return folder
    if folder.exists():
        raise InputError(f"model.name: {name} is a file. Give the model's folder here, or a weight file to init=.")
    from huggingface_hub import errors, snapshot_download

    try:
        # The cache comes first, so that a run needs no network once it has its model.
        for offline in (True, False):
            for patterns in choices:
                with suppress(*([errors.LocalEntryNotFoundError] if offline else [])):
                    folder = Path(snapshot_download(name, allow_patterns=list(patterns), local_files_only=offline))
                    if (folder / patterns[0]).exists():
                        return folder
            if offline:
                log.info("Fetching %s of %s from the Hugging Face hub", choices[0][0], name)
    except errors.HFValidationError:
        raise InputError(
            f"model.name: {name!r} is neither a folder nor a hub id such as openai/whisper-tiny."
        ) from None
    except Exception as error:  # the client's failures have no common base
        raise InputError(
            f"model.name: {name} is not a folder, and could not be downloaded: {_reason(error)}\n"
            "Give a local folder as model.name, or try the smoke experiment, which needs no network."
        ) from None
    raise InputError(f"model.name: {name} has no {choices[0][0]}.")


def read_settings(name: str, family: str, others: Sequence[str]) -> dict[str, Any]:
    """File name -> content, for config.json and those of the JSON files ``others`` that the model has."""
    folder, settings = fetch(name, [["config.json", *others]]), {}
    for file in ("config.json", *others):
        try:
            settings[file] = {**json.loads((folder / file).read_bytes())}
        except FileNotFoundError:
            continue
        except (ValueError, TypeError) as error:
            raise InputError(f"model.name: {folder / file} is damaged ({error}). Copy or download it again.") from None
    if "config.json" not in settings:
        raise InputError(f"model.name: {folder} has no config.json. For a run, or for weights alone, use init=.")
    if (kind := settings["config.json"].get("model_type")) != family:
        raise InputError(f"model.name: {name} is a {kind} model, not {family}. Choose a model= preset of its family.")
    return settings


def fetch_weights(name: str) -> Path:
    return fetch(name, _WEIGHTS)


def _reason(error: BaseException) -> str:
    """The hub's client reports a refusal as a lost connection, so look for the answer beneath."""
    cause: BaseException | None = error
    while cause is not None:
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404):
            return f"the hub answered {status}. Check the name; a private or gated model needs 'hf auth login'."
        if status is not None:
            return f"the hub answered {status}. Try again later."
        error, cause = cause, cause.__cause__
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"the hub is out of reach ({str(error).splitlines()[0][:120] if str(error) else type(error).__name__})."
