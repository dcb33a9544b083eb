"""Audio that lies inside a table. Batches need it in any order, so each clip becomes a file of the cache if it fits."""

import io
import logging
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from ....core.errors import InputError
from ....core.storage.atomic import replacing
from ...common.data.digests import copies_folder, folder_of_copy
from ...common.data.formats import arrow
from ...common.schema import CacheConfig
from ..audio import Prober
from .rows import Row

log = logging.getLogger(__name__)

#: In bytes. To get one clip out of a Parquet file, all of its row group is unpacked.
_LARGEST_ROW_GROUP = 128 << 20
_BLOCK = 4096


def is_embedded(cell: object) -> bool:
    return isinstance(cell, bytes) or (isinstance(cell, dict) and bool(cell.get("bytes") or cell.get("array")))


def unpack(cell: Any) -> tuple[bytes, str, str | None]:
    """The clip's content; the path of its copy, which keeps the name that it had; and that name, if it had one."""
    fields = cell if isinstance(cell, dict) else {"bytes": cell}
    content = fields.get("bytes") or _encoded(fields)
    if not isinstance(content, bytes):
        raise InputError("the audio's bytes are text; save the table as Parquet, or the audio as files")
    written = str(fields["path"]) if fields.get("path") else None
    folder = folder_of_copy(content)
    name = re.sub(r"(?s).*[/\\]|[\x00-\x1f]", "", written or "").lstrip(".")
    return content, str(folder / (name if 0 < len(os.fsencode(name)) < 200 else f"{folder.name}.wav")), written


class Copies:
    """Those of all datasets share the limit. None is deleted to make room, since another job may be reading it."""

    def __init__(self, max_gb: float = CacheConfig.max_gb) -> None:
        self._max_gb = max_gb
        self._used: int | None = None
        self._tables_in_use: set[str] = set()

    def place(self, row: Row, prober: Prober) -> None:
        """Takes the audio out of the row: into its copy, or else tells ``prober`` where it stays."""
        assert row.embedded
        (content, column), row.embedded = row.embedded, None
        if not self._is_copied(Path(row.audio), content):
            self._check_table(row.file)
            prober.learn_content(row.audio, content, partial(_from_table, row.file, row.line, column, row.audio))

    def _is_copied(self, copy: Path, content: bytes) -> bool:
        is_there = copy.is_file() and copy.stat().st_size == len(content)
        if self._used is None:
            if is_there:
                return True
            self._used = sum(_on_disk(file.stat().st_size) for file in copies_folder().glob("*/*/[!.]*"))
        # One that is there counts too: another rank may just have written it.
        self._used += _on_disk(len(content))
        if not is_there and self._used <= self._max_gb * 1e9:
            with replacing(copy, writer=str(os.getpid()), durable=False) as draft:
                draft.write_bytes(content)
            return True
        return is_there

    def _check_table(self, file: str) -> None:
        if file in self._tables_in_use:
            return
        fault = f"The audio inside {file} would take {copies_folder()} past cache.max_gb={self._max_gb:g}"
        way_out = "Raise that, or empty the folder between runs"
        if not arrow.kind_of(Path(file)) or arrow.largest_row_group(Path(file)) > _LARGEST_ROW_GROUP:
            raise InputError(f"{fault}. {way_out}; or save the table as Parquet with row groups of about 100 clips.")
        if not self._tables_in_use:
            log.warning("%s, so the rest is read from the table, which is slower. %s.", fault, way_out)
        self._tables_in_use.add(file)


def _from_table(file: str, number: int, column: str, copy: str) -> bytes:
    cell = arrow.read_cell(Path(file), number, column)
    content, path, _ = unpack(cell) if is_embedded(cell) else (b"", "", None)
    if path != copy:
        raise InputError(f"{file} has changed while the run goes on; resume the run")
    return content


def _on_disk(size: int) -> int:
    """With its folder."""
    return (size // _BLOCK + 2) * _BLOCK


def _encoded(fields: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    try:
        soundfile.write(stream, np.asarray(fields["array"], np.float32), fields["sampling_rate"], "FLOAT", format="AU")
    except (KeyError, TypeError, ValueError, soundfile.SoundFileError):
        raise InputError("the audio's array must be a list of samples, with a sampling_rate beside it") from None
    return stream.getvalue()
