"""A model's files, from a folder or from the Hugging Face hub."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ....core.storage.store import expanded
from ..data.hub_errors import answer_of, failure_reason

log = logging.getLogger(__name__)


def fetch(name: str, *choices: str, required: bool = False, commit: str | None = None) -> Path | None:
    """The first of these files that model ``name`` has. The cache comes first, so a second run needs no network.

    Without a ``commit``, it is that of the cached config.json, so that all of a model's files are of one commit.
    """
    if (folder := expanded(name)).is_dir():
        return next((folder / file for file in choices if (folder / file).is_file()), None)
    if folder.exists():
        raise InputError(f"model.name: {name} is a file. Give the model's folder here, or a weight file to init=.")
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        commit = commit or cached_commit(name)
        known = {file: try_to_load_from_cache(name, file, revision=commit) for file in choices}
        if cached := [path for path in known.values() if isinstance(path, str)]:
            return Path(cached[0])
        for file in (file for file in choices if known[file] is None):  # the others are known to be absent
            log.info("Fetching %s of %s from the Hugging Face hub", file, name)
            try:
                return Path(hf_hub_download(name, file, revision=commit))
            except (errors.EntryNotFoundError, errors.LocalEntryNotFoundError) as error:
                if required or answer_of(error) != 404:
                    raise
    except errors.HFValidationError:
        raise InputError(
            f"model.name: {name!r} is neither a folder nor a hub id such as openai/whisper-tiny."
        ) from None
    except Exception as error:  # the client's failures have no common base
        raise InputError(
            f"model.name: {name} is not a folder, and could not be downloaded: {failure_reason(error)}\n"
            "Give a local folder as model.name, or try the smoke experiment, which needs no network."
        ) from None
    return None


def cached_commit(name: str) -> str | None:
    """That of a hub model's cached files. None for a folder, and for a model that was never fetched."""
    from huggingface_hub import errors, try_to_load_from_cache

    with suppress(errors.HFValidationError):
        if not expanded(name).exists() and isinstance(file := try_to_load_from_cache(name, "config.json"), str):
            return Path(file).parent.name
    return None


def read_settings(name: str, family: str | None, others: Sequence[str]) -> dict[str, Any]:
    """File name -> content, for config.json and those of the JSON files ``others`` that the model has."""
    if not fetch(name, "config.json", required=True):
        raise InputError(f"model.name: {name} has no config.json. For a run, or for weights alone, use init=.")
    settings = {}
    for file in filter(None, (fetch(name, file) for file in ("config.json", *others))):
        try:
            settings[file.name] = {**json.loads(file.read_bytes())}
        except (ValueError, TypeError) as error:
            raise InputError(f"model.name: {file} is damaged ({error}). Copy or download it again.") from None
        if (kind := settings["config.json"].get("model_type")) != family and family:
            raise InputError(f"model.name: {name} is a {kind} model, not {family}. Leave model.family out.")
    return settings


def fetch_weights(name: str, commit: str | None = None) -> Path:
    """The folder that holds them."""
    if expanded(name).is_dir():
        return expanded(name)
    from ....core.loading.reader import HUB_FILES, shard_homes

    if (file := fetch(name, *HUB_FILES, commit=commit)) is None:
        raise InputError(f"model.name: {name} has no {HUB_FILES[0]}.")
    if file.suffix == ".json":
        for shard in dict.fromkeys(shard_homes(file).values()):
            fetch(name, shard, required=True, commit=commit)
    fetch(name, "config.json", commit=commit)  # transformers reads the weights by it
    return file.parent
