"""Lhotse's cuts, or its recordings and supervisions. Each supervision is one example."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ...common.data.formats.json_rows import Rows
from ...common.data.tables import Layout, read_table, text_of
from .rows import Row, Source, name_in, refuse_command, row_or_fault, seconds

_HARMLESS_TRANSFORMS = ("Resample", "Volume")
_ANY = Layout(lambda names: False, lambda rows, delimiter: None, "Lhotse's manifests are JSON.")


def read(file: Path, first: Mapping[str, Any], rows: Rows) -> Source | None:
    """None unless ``first``, the file's first row, is Lhotse's."""
    if "supervisions" in first or str(first.get("type")).endswith("Cut"):
        return Source("Lhotse cuts", _guarded(file, rows, _of_cut), file.parent)
    if {"sources", "sampling_rate"} <= first.keys():
        other = _beside(file, "recordings", "supervisions")
        return _joined(other, read_table(other, _ANY).rows, file, rows)
    if {"recording_id", "start", "duration"} <= first.keys() and not {"audio_filepath", "audio", "wav"} & first.keys():
        other = _beside(file, "supervisions", "recordings")
        return _joined(file, rows, other, read_table(other, _ANY).rows)
    return None


def _beside(file: Path, kind: str, wanted: str) -> Path:
    other = file.with_name(file.name.replace(kind, wanted))
    if other == file or not other.is_file():
        name = other.name if other != file else f"their {wanted}, named alike,"
        raise InputError(f"{file} holds Lhotse {kind}, which need {name} in the same folder. Add it, or give cuts.")
    return other


def _joined(file: Path, supervisions: Rows, listing: Path, recordings: Rows) -> Source:
    known = {}
    for number, recording in recordings:
        if isinstance(recording, str):
            raise InputError(f"{listing}:{number}: {recording}.")
        known[str(recording.get("id"))] = {key: recording.get(key) for key in ("sources", "transforms")}

    def expand(name: str, number: int, supervision: dict[str, Any]) -> Iterator[Row | str]:
        if (recording := known.get(str(supervision["recording_id"]))) is None:
            raise InputError(f"{listing.name} has no recording {supervision['recording_id']!r}")
        yield _row(name, number, supervision, recording, 0)

    return Source("Lhotse recordings and supervisions", _guarded(file, supervisions, expand), file.parent)


def _guarded(
    file: Path, rows: Rows, expand: Callable[[str, int, dict[str, Any]], Iterator[Row | str]]
) -> Iterator[Row | str]:
    name = str(file)
    for number, row in rows:
        try:
            if isinstance(row, str):
                raise InputError(row)
            yield from expand(name, number, row)
        except InputError as error:
            yield f"{name}:{number}: {error}"
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
            yield f"{name}:{number}: not as Lhotse writes it ({fault})"


def _of_cut(file: str, number: int, cut: dict[str, Any]) -> Iterator[Row | str]:
    if cut.get("type") in ("MixedCut", "PaddingCut"):
        raise InputError(f"a {cut['type']} has no file of its own; write its audio with Lhotse's save_audios")
    if not cut.get("recording"):
        raise InputError("the cut has no recording (features are not enough)")
    if not cut.get("supervisions"):
        raise InputError("the cut has no supervisions, and so no text")
    origin = seconds(cut["start"], "start") or 0
    return (row_or_fault(_row, file, number, own, cut["recording"], origin) for own in cut["supervisions"])


def _row(file: str, number: int, supervision: Mapping[str, Any], recording: Mapping[str, Any], origin: float) -> Row:
    wanted = supervision.get("channel", 0)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    source = next((source for source in recording["sources"] if wanted[0] in source["channels"]), None)
    if source is None:
        raise InputError(f"the recording has no channel {wanted[0]}")
    if source["type"] == "command":
        refuse_command(f"{source['source']}|")
    if source["type"] != "file":
        raise InputError(f"the audio is not in a file ({source['type']}); write it with Lhotse's save_audios")
    for step in recording.get("transforms") or []:
        if step["name"] not in _HARMLESS_TRANSFORMS:
            raise InputError(f"the times refer to altered audio ({step['name']}); write it with Lhotse's save_audios")
    if supervision.get("text") is None:
        raise InputError(f"the supervision {supervision.get('id')} has no text")
    text = text_of(supervision, "text")
    # A supervision may begin before its cut. Its text covers all of it, so all of it is taken.
    start = seconds(max(origin + supervision["start"], 0), "start") or 0
    end = start + (seconds(supervision["duration"], "duration") or 0)
    channel = source["channels"].index(wanted[0]) if len(wanted) == 1 and len(source["channels"]) > 1 else None
    row = Row(file, number, text_of(source, "source"), text, str(supervision["id"]), start, end, channel)
    row.language = name_in(supervision.get("language"))
    row.speaker = name_in(supervision.get("speaker"))
    return row
