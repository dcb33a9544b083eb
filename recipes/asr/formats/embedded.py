"""Audio that lies inside a table. Batches need it in any order, so each clip becomes a file of the cache."""

import hashlib
import io
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import soundfile

from ....core.errors import InputError
from ....core.storage.atomic import replacing
from ...common.data.cache import cache_root


def is_embedded(cell: object) -> bool:
    return isinstance(cell, bytes) or (isinstance(cell, Mapping) and bool(cell.get("bytes") or cell.get("array")))


def unpack(cell: Any) -> tuple[str, str | None]:
    """The clip's file, which keeps the name that it had; and that name, if it had one."""
    fields = cell if isinstance(cell, Mapping) else {"bytes": cell}
    content = fields.get("bytes") or _encoded(fields)
    if not isinstance(content, bytes):
        raise InputError("the audio's bytes are text; save the table as Parquet, or the audio as files")
    written = str(fields["path"]) if fields.get("path") else None
    digest = hashlib.sha256(content).hexdigest()[:32]
    name = re.sub(r"(?s).*[/\\]|[\x00-\x1f]", "", written or "").lstrip(".")
    file = (
        cache_root() / "audio" / digest[:2] / digest / (name if 0 < len(os.fsencode(name)) < 200 else f"{digest}.wav")
    )
    with suppress(OSError):
        if file.stat().st_size == len(content):
            return str(file), written
    with replacing(file, writer=str(os.getpid()), durable=False) as draft:
        draft.write_bytes(content)
    return str(file), written


def _encoded(fields: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    try:
        soundfile.write(stream, np.asarray(fields["array"], np.float32), fields["sampling_rate"], "FLOAT", format="AU")
    except (KeyError, TypeError, ValueError, soundfile.SoundFileError):
        raise InputError("the audio's array must be a list of samples, with a sampling_rate beside it") from None
    return stream.getvalue()
