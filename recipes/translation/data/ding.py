"""The demo corpus: sentences of the Ding German-English dictionary (GPL-2.0 or later), fetched on first use."""

import gzip
import logging
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...common.data.cache import cached
from ...common.data.demo import obtain
from .splitting import write_splits

log = logging.getLogger(__name__)

ADDRESS = "https://ftp.tu-chemnitz.de/pub/Local/urz/ding/de-en/de-en.txt.gz"
_NOTE = re.compile(r"\[[^\]]*\]|\{[^}]*\}|<[^>]*>")
_SENTENCE = re.compile(r"[A-ZÄÖÜ][^/()]*[.!?]")


def corpus() -> Path:
    """A folder with train, valid and test, each as .en and .de."""

    def make(folder: Path) -> None:
        log.info("Fetching the demo corpus ding_en_de (Frank Richter's Ding dictionary, GPL-2.0 or later)")
        with tempfile.TemporaryDirectory() as work:
            text = obtain(
                "translation",
                ["trans-de-en"],
                lambda root: file.read_text("utf-8") if (file := root / "usr/share/trans/de-en").is_file() else None,
                ADDRESS,
                lambda response: gzip.decompress(response.read()).decode(),
                Path(work),
            )
        write_splits(folder, _sentences(text), ["test", "valid", *["train"] * 38])

    return cached("ding_en_de", make)


def _sentences(text: str) -> Iterator[tuple[str, str]]:
    for line in text.split("\n"):
        german, _, english = (side.split(" | ") for side in line.partition(" :: "))
        for parts in zip(english, german, strict=True) if len(german) == len(english) and line[:1] != "#" else ():
            source, target = (" ".join(_NOTE.sub(" ", part).split("; ")[0].split()) for part in parts)
            if all(_SENTENCE.fullmatch(side) and side.count(" ") > 1 and "…" not in side for side in (source, target)):
                yield source, target
