"""Speech in tools/check_data.py. The readers are imported late, so that ``--help`` answers at once."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...core.storage.store import expanded
from ..common.data.corpus import Reading
from ..common.data.kind import DataKind


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--root", type=Path, metavar="FOLDER", help="where relative audio paths start")
    parser.add_argument("--max-seconds", type=float, default=30, help="default: 30, Whisper's; CTC takes 60")


def _read(path: Path, flags: Namespace) -> Reading[Any]:
    from .formats.manifest import Limits, read_manifest

    root = flags.root and str(expanded(flags.root))
    return read_manifest(path, Limits(flags.max_seconds, len, language=str), flags.columns, root)


def _row(example: Any) -> dict[str, object]:
    clip = example.clip
    row = {"id": example.id, "audio": clip.path, "text": example.text, "seconds": round(clip.seconds, 6)}
    optional = {"language": example.language, "speaker": example.speaker, "offset": round(clip.start / clip.rate, 6)}
    return row | {key: value for key, value in optional.items() if value}


def _describe(examples: Sequence[Any]) -> Iterator[str]:
    from .corpus import describe_rates

    seconds = sum(example.clip.seconds for example in examples)
    yield f"Audio:    {seconds / 3600:.2f} hours ({seconds:.1f} s); {describe_rates(e.clip for e in examples)}"
    if speakers := {example.speaker for example in examples} - {""}:
        yield f"Speakers: {len(speakers)}"


SPEECH = DataKind(
    columns="Speech:          --columns audio=NAME text=NAME",
    is_meant=lambda path, flags: path.is_dir() or bool(flags.columns.keys() - {"text"}),
    read=_read,
    row=_row,
    describe=_describe,
    sizes={"Seconds": lambda example: example.clip.seconds},
    keys={"the audio": lambda e: e.identity, "the id": lambda e: e.id, "the text": lambda e: e.text},
    texts=lambda example: [(f"{example.file}:{example.line}", example.text)],
    add_flags=_add_flags,
    flags={"data.root": "--root"},
)
