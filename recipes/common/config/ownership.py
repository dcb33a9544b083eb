"""Whose a stored config is. Someone else's has no say over where this machine writes, or whom it reports to."""

import hmac
import logging
import os
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from ....core.storage import store
from ....core.storage.stored import Checkpoint
from ..cli.keys import flatten
from ..schema import CacheConfig
from .yaml_files import read_yaml

log = logging.getLogger(__name__)

#: Each with its usual value.
_LOCAL_KEYS = {"wandb.mode": "auto", "wandb.entity": None, "wandb.project": "frostline"}
_LOCAL_KEYS |= {"cache.dir": None, "cache.max_gb": CacheConfig.max_gb}  # type: ignore[dict-item]
_LONGEST_COPY_SECONDS = 10
_SIGNED = "# signature of the W&B and cache keys: "


def signature(config: Mapping[str, Any]) -> str:
    """A comment for the config's file, which only this user can make. Empty where no secret can be kept."""
    if not (secret := _secret()):
        return ""
    values = flatten(config)
    signed = repr([values.get(key) for key in _LOCAL_KEYS]).encode()
    return f"{_SIGNED}{hmac.new(secret, signed, 'sha256').hexdigest()[:32]}\n"


def is_own(file: Path, config: Mapping[str, Any]) -> bool:
    """``config`` is the content of ``file``."""
    if _SIGNED in (text := file.read_text("utf-8", "replace")):
        return (signature(config) or "\0") in text
    in_checkpoint = store.is_checkpoint(file.parent)
    depth = 2 if file.parent.parent.name == "checkpoints" else 1 if in_checkpoint else 0
    return _lies_where_it_was_made(file.resolve().parents[depth], flatten(config).get("wandb.mode"))


def trusted_part(file: Path, named: Collection[str] = ()) -> dict[str, Any]:
    """The config in ``file``, less the keys that are not this user's. It warns of those that are not ``named``."""
    config = read_yaml(file)
    if is_own(file, config):
        return config
    values = flatten(config)
    present = [key for key in _LOCAL_KEYS if key in values and (key, values[key]) != ("wandb.mode", "disabled")]
    if dropped := [key for key in present if values[key] != _LOCAL_KEYS[key] and key not in named]:
        log.warning(
            "%s was made elsewhere or by someone else, so these of its keys are dropped: %s. "
            "To use one, give it on the command line.",
            *(file.parent, ", ".join(dropped)),
        )
    for section, _, name in (key.partition(".") for key in present):
        config.get(section, {}).pop(name, None)
    return config


def _secret() -> bytes:
    file = user_state_path("frostline") / "secret"
    with suppress(OSError):
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(secrets.token_hex(8))
            draft.touch(0o600)
            draft.write_text(secrets.token_hex(32))
            try:
                os.link(draft, file)  # of several processes that start together, the first decides
            finally:
                draft.unlink()
    with suppress(OSError):
        return file.read_bytes()
    return b""


def _lies_where_it_was_made(run: Path, mode: object) -> bool:
    """For a run from before signatures. W&B's log names its folder; failing that, its files' times show any copy."""
    if hasattr(os, "getuid") and run.stat().st_uid != os.getuid():
        return False
    if any(_SIGNED.encode() in file.read_bytes() for file in [*run.glob("config.yaml"), *run.glob("*/*/config.yaml")]):
        return False
    if logs := list(run.glob("wandb/*run-*/logs/debug.log")):
        return any(os.fsencode(run / "wandb") in file.read_bytes() for file in logs)
    if mode in ("online", "offline") or not (last := store.find_checkpoint(run) or store.find_final(run)):
        return False
    meta = (last / store.META).stat()
    is_written_last = all(file.stat().st_mtime_ns <= meta.st_mtime_ns for file in last.iterdir())
    # A copy is written in a moment, and a run over the time that it trains.
    span = meta.st_mtime - min(file.stat().st_mtime for file in run.rglob("*") if file.is_file())
    stored = Checkpoint.open(last)
    trained = stored.unpacked(stored.state).get("progress", {}).get("seconds", 0)
    return meta.st_ctime_ns == meta.st_mtime_ns and is_written_last and span > min(trained / 2, _LONGEST_COPY_SECONDS)
