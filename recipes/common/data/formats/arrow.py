"""The rows of a Parquet or Arrow file, a few at a time."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .....core.errors import InputError
from ..text_files import MAX_LINE, read_bytes
from .json_rows import Rows

_KINDS = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff\xff\xff\xff": "Arrow stream"}
_ROWS_AT_ONCE = 16
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def kind_of(file: Path) -> str | None:
    head = read_bytes(file, 8)
    return next((kind for mark, kind in _KINDS.items() if head.startswith(mark)), None)


def read_rows(file: Path) -> Rows:
    """Numbered from 1. A Hugging Face class label reads as its name, and one that is hidden as empty."""
    import pyarrow

    number = 0
    try:
        for batch in _batches(file):
            classes = _class_names(batch.schema.metadata or {})
            batch = _with_plain_times(batch)
            for start in range(0, len(batch), _ROWS_AT_ONCE):
                for row in batch.slice(start, _ROWS_AT_ONCE).to_pylist():
                    number += 1
                    if any(isinstance(value, str) and len(value) > MAX_LINE for value in row.values()):
                        yield number, f"a cell is over {MAX_LINE:,} characters"
                    else:
                        yield number, row | {key: names.get(row[key]) for key, names in classes.items() if key in row}
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise InputError(f"{file}:{number + 1}: the file is damaged or cut short ({reason}). Copy it again.") from None


def read_cell(file: Path, number: int, column: str) -> Any:
    """Of the row with this number, and little else of the file. None if it has no such cell."""
    from pyarrow import ArrowException, ipc, memory_map, parquet

    kind = kind_of(file)
    with suppress(ArrowException, OSError, LookupError), memory_map(str(file)) as source:
        if kind != "Parquet":
            return (
                (ipc.open_file if kind == "Arrow" else ipc.open_stream)(source).read_all()[column][number - 1].as_py()
            )
        reader = parquet.ParquetFile(source, pre_buffer=False)
        for group in range(reader.num_row_groups):
            if number <= (rows := reader.metadata.row_group(group).num_rows):
                return reader.read_row_group(group, [column], use_threads=False)[column][number - 1].as_py()
            number -= rows
    return None


def largest_row_group(file: Path) -> int:
    """In bytes, unpacked. An Arrow file has none."""
    from pyarrow import parquet

    if kind_of(file) != "Parquet":
        return 0
    metadata = parquet.read_metadata(file)
    return max(int(metadata.row_group(group).total_byte_size) for group in range(metadata.num_row_groups))


def class_names(file: Path, column: str) -> list[str]:
    """The names of a Hugging Face ClassLabel column, in its order. Empty for any other column."""
    batch = next(_batches(file), None) if kind_of(file) else None
    return list(_class_names(batch.schema.metadata or {}).get(column, {}).values()) if batch is not None else []


def _batches(file: Path) -> Iterator[Any]:
    from pyarrow import ipc, parquet

    kind = kind_of(file)
    with file.open("rb") as stream:
        if kind == "Parquet":
            # With a buffer, a column is read page by page, however large its row group.
            reader = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            for group in range(reader.num_row_groups):
                for batch in reader.iter_batches(_ROWS_AT_ONCE, [group], use_threads=False):
                    yield batch.replace_schema_metadata(reader.schema_arrow.metadata)
        elif kind == "Arrow":
            whole = ipc.open_file(stream)
            yield from map(whole.get_batch, range(whole.num_record_batches))
        else:
            yield from ipc.open_stream(stream)


def _with_plain_times(batch: Any) -> Any:
    """A duration becomes seconds, and any other time text."""
    import pyarrow

    for index, field in enumerate(batch.schema):
        if pyarrow.types.is_duration(field.type):
            ticks = batch.column(index).cast("int64").to_pylist()
            seconds = [count and count / _TICKS_A_SECOND[field.type.unit] for count in ticks]
            batch = batch.set_column(index, field.name, pyarrow.array(seconds, "float64"))
        elif pyarrow.types.is_temporal(field.type):
            batch = batch.set_column(index, field.name, batch.column(index).cast("string"))
    return batch


def _class_names(metadata: Mapping[bytes, bytes]) -> dict[str, dict[object, str]]:
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        labels = (key for key, kind in features.items() if isinstance(kind, dict) and kind.get("_type") == "ClassLabel")
        return {key: dict(enumerate(features[key]["names"])) for key in labels}
    return {}
