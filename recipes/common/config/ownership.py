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

from ..cli.keys import flatten
from ..schema import CacheConfig
from .yaml_files import read_yaml

log = logging.getLogger(__name__)

#: Each with its usual value.
_LOCAL_KEYS = {"wandb.mode": "auto", "wandb.entity": None, "wandb.project": "frostline"}
_LOCAL_KEYS |= {"cache.dir": None, "cache.max_gb": CacheConfig.max_gb}  # type: ignore[dict-item]
#: Under these nothing leaves the machine, so they hold whoever chose them.
_PRIVATE_MODES = ("disabled", "offline")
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
    return bool((signed := signature(config)) and signed in file.read_text("utf-8", "replace"))


def trusted_part(file: Path, named: Collection[str] = ()) -> dict[str, Any]:
    """The config in ``file``, less the keys that are not this user's. It warns of those that are not ``named``."""
    config = read_yaml(file)
    if is_own(file, config):
        return config
    values = flatten(config)
    present = [key for key in _LOCAL_KEYS if key in values]
    config.get("wandb", {}).pop("samples", None)  # or a stranger would choose to upload this user's examples
    if values.get("wandb.mode") in _PRIVATE_MODES:
        present.remove("wandb.mode")
    if dropped := [key for key in present if values[key] != _LOCAL_KEYS[key] and key not in named]:
        log.warning(
            "%s does not carry your signature, so these of its keys are dropped: %s. "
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
