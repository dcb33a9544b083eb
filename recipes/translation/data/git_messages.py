"""A demo corpus: Git's messages and their German translations (GPL-2.0), fetched on first use."""

import ast
import gettext
import logging
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from ...common.data.cache import cached
from ...common.data.demo import obtain
from .splitting import write_splits

log = logging.getLogger(__name__)

ADDRESS = "https://raw.githubusercontent.com/git/git/v2.39.5/po/de.po"
_ENTRY = re.compile(r'^msgid ((?:".*"\n)+)msgstr ((?:".*"\n)+)', re.MULTILINE)
#: One line of words, without the signs of a usage line, which T5 cannot spell.
_PLAIN = re.compile(r"[^\n\t<>{}\[\]|\\^~`]{1,120}")
#: Half is left out, so that an epoch takes about two minutes.
_LOTS = ["test"] * 2 + ["valid"] + ["train"] * 7 + [None] * 10
Messages = Iterable[tuple[str, str]]


def corpus() -> Path:
    """A folder with train, valid and test, each as .en and .de."""

    def make(folder: Path) -> None:
        log.info("Fetching the demo corpus git_en_de (the messages of Git and its translators, GPL-2.0)")
        with tempfile.TemporaryDirectory() as work:
            messages = obtain("translation", ["git"], _installed, ADDRESS, _downloaded, Path(work))
        write_splits(folder, sorted(_plain(messages)), _LOTS)

    return cached("git_en_de", make)


def _installed(root: Path) -> Messages | None:
    if not (file := root / "usr/share/locale/de/LC_MESSAGES/git.mo").is_file():
        return None
    with file.open("rb") as stream:
        catalogue = vars(gettext.GNUTranslations(stream))["_catalog"]  # it has no public way to list them
    return [(english, german) for english, german in catalogue.items() if isinstance(english, str)]


def _downloaded(response: IO[bytes]) -> Messages:
    entries = _ENTRY.findall(response.read().decode())
    return [(ast.literal_eval(f"({english})"), ast.literal_eval(f"({german})")) for english, german in entries]


def _plain(messages: Messages) -> Iterator[tuple[str, str]]:
    for english, german in ((english.strip(), german.strip()) for english, german in messages):
        if _PLAIN.fullmatch(english) and _PLAIN.fullmatch(german) and english != german and english.count(" ") > 1:
            yield english, german
