"""The ``configs:`` of a Hugging Face dataset's README.md, which assign its files to splits."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .....core.errors import InputError

CARD = "README.md"
_METADATA = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)


@dataclass(frozen=True)
class Config:
    name: str
    is_default: bool
    #: A split's name -> patterns of its files. The name is empty where the files' own names must tell.
    patterns: dict[str, list[str]]

    def assigned(self, files: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Each split that has any of ``files``, with those."""
        from fsspec.utils import glob_translate

        for split, patterns in self.patterns.items():
            fits = re.compile("|".join(map(glob_translate, patterns))).match
            if own := [file for file in files if fits(file)]:
                yield split, own


def read_configs(card: Path) -> list[Config]:
    """Empty if there is no such file, or it has no ``configs:``."""
    found = _METADATA.match(card.read_text("utf-8-sig", "replace")) if card.is_file() else None
    if not (found and re.search("^configs:", found[1], re.MULTILINE)):
        return []
    try:
        return [_config(entry) for entry in yaml.safe_load(found[1])["configs"] or []]
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        raise InputError(f"{card}: its configs are not as Hugging Face writes them. Mend or remove them.") from None


def _config(entry: dict[str, Any]) -> Config:
    files = entry.get("data_files")
    if files is None:
        files = {"": "**"}
    elif isinstance(files, list) and all(isinstance(item, dict) for item in files):
        files = {item["split"]: item["path"] for item in files}
    elif not isinstance(files, dict):
        files = {"train": files}
    folder = entry.get("data_dir") or ""
    patterns = {
        str(split): [posixpath.normpath(posixpath.join(folder, path)) for path in ([own] if type(own) is str else own)]
        for split, own in files.items()
    }
    name = str(entry.get("config_name", "default"))
    return Config(name, name == "default" or bool(entry.get("default")), patterns)
