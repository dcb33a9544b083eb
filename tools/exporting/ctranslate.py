"""A Whisper folder for faster-whisper."""

import shutil
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.storage.atomic import replacing
from ...recipes.asr.whisper.files import WhisperFiles

WEIGHTS = "model.bin"


def require_packages() -> None:
    if not (find_spec("ctranslate2") and find_spec("faster_whisper")):
        raise InputError("--format ctranslate2 needs another package: pip install faster-whisper")


def convert(source: Path, out: Path) -> None:
    """From the layout of transformers."""
    from ctranslate2.converters import TransformersConverter
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    converter = TransformersConverter(str(source), copy_files=["tokenizer.json", "preprocessor_config.json"])
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as drafts:
        converter.convert(scratch, force=True)
        for file in Path(scratch).iterdir():
            shutil.copyfile(file, drafts.enter_context(replacing(out / file.name)))


def options(text: WhisperFiles, stock: WhisperFiles | None, language: str) -> dict[str, Any]:
    """What faster-whisper must be told, since it reads neither a language nor forbidden tokens from a folder."""
    chosen: dict[str, Any] = {"language": language or None, "temperature": 0}
    if stock is None or stock.suppressed != text.suppressed:
        chosen["suppress_tokens"] = text.suppressed
    if text.end not in text.suppressed_first:
        chosen["suppress_blank"] = False
    return chosen


def usage(chosen: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in chosen.items())
    return (
        "from faster_whisper import WhisperModel\n\n"
        f'segments, _ = WhisperModel(FOLDER).transcribe("clip.wav", {arguments})\n'
        'print("".join(segment.text for segment in segments))'
    )
