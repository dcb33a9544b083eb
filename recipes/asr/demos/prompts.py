"""The demo corpora: the Asterisk telephone prompts (CC BY-SA 3.0), fetched on first use."""

import gzip
import hashlib
import json
import logging
import re
import shutil
import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from typing import IO

import soundfile

from ...common.data.cache import cached
from ...common.data.demo import obtain
from ..scoring import normalise

log = logging.getLogger(__name__)

LANGUAGES = ("fr", "es", "en")
ARCHIVE = "https://downloads.asterisk.org/pub/telephony/sounds/releases/asterisk-core-sounds-{}-wav-1.6.1.tar.gz"
_MAX_SECONDS = 15
_NOTE = re.compile(r"\[[^\]]*\]|\([^)]*\)|<[^>]*>")


def corpus(language: str) -> Path:
    """A folder with train.jsonl, valid.jsonl, test.jsonl and their audio."""

    def make(folder: Path) -> None:
        log.info("Fetching the demo corpus prompts_%s (Asterisk core sounds, CC BY-SA 3.0)", language)
        with tempfile.TemporaryDirectory() as work:
            _write_splits(*_obtain(language, Path(work)), folder)

    return cached(f"prompts_{language}", make)


def _obtain(language: str, work: Path) -> tuple[str, Path]:
    """The transcript file's text, and the folder of the recordings."""

    def unpack(response: IO[bytes]) -> tuple[str, Path]:
        with tarfile.open(fileobj=response, mode="r|gz") as archive:
            archive.extractall(work / "archive", filter="data")
        return (work / "archive" / f"core-sounds-{language}.txt").read_text("utf-8-sig"), work / "archive"

    packages = [f"asterisk-core-sounds-{language}", f"asterisk-core-sounds-{language}-wav"]
    return obtain("asr", packages, lambda root: _in_debian_tree(root, language), ARCHIVE.format(language), unpack, work)


def _in_debian_tree(root: Path, language: str) -> tuple[str, Path] | None:
    text = root / f"usr/share/doc/asterisk-core-sounds-{language}/core-sounds-{language}.txt.gz"
    voices = [
        voice for voice in sorted(root.glob(f"usr/share/asterisk/sounds/{language}_*_*")) if any(voice.glob("*.wav"))
    ]
    return (gzip.decompress(text.read_bytes()).decode("utf-8-sig"), voices[0]) if text.exists() and voices else None


def _write_splits(transcripts: str, voice: Path, folder: Path) -> None:
    rows: dict[str, list[str]] = {"train": [], "valid": [], "test": []}
    # The French file runs two entries together on one line.
    for line in re.sub(r"(?<=\.)(?=[a-z]+-[a-z-]+: )", "\n", transcripts).splitlines():
        name, colon, text = (piece.strip() for piece in line.partition(":"))
        text = " ".join(_NOTE.sub(" ", text).split())
        recording = voice / f"{name}.wav"
        if not colon or name.startswith((";", "/")) or ".." in PurePosixPath(name).parts or not normalise(text):
            continue
        copy = folder / "audio" / f"{name}.wav"
        if copy.exists() or not recording.is_file() or not 0 < soundfile.info(recording).duration <= _MAX_SECONDS:
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(recording, copy)
        # Prompts repeat, so the words decide the split, not the file.
        tenth = int.from_bytes(hashlib.sha256(normalise(text).encode()).digest()[:8]) % 10
        row = {"id": name, "audio_filepath": f"audio/{name}.wav", "text": text}
        rows[{0: "test", 1: "valid"}.get(tenth, "train")].append(json.dumps(row, ensure_ascii=False) + "\n")
    for split, lines in rows.items():
        (folder / f"{split}.jsonl").write_text("".join(lines), "utf-8")
