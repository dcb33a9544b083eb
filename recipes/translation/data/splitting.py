"""A demo corpus's splits."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...common.schema import SPLITS


def write_splits(folder: Path, pairs: Iterable[tuple[str, str]], lots: Sequence[str | None]) -> None:
    """English and German. ``lots`` names each split as often as its share asks, and None leaves a share out."""
    splits: dict[str, list[tuple[str, str]]] = {split: [] for split in SPLITS}
    for english, german in dict.fromkeys(pairs):
        # Sentences repeat with other translations, so the English words decide the split.
        lot = int.from_bytes(hashlib.sha256(re.sub(r"\W+", " ", english.lower()).encode()).digest()[:8])
        if split := lots[lot % len(lots)]:
            splits[split].append((english, german))
    for name, own in splits.items():
        for side, code in enumerate(("en", "de")):
            (folder / f"{name}.{code}").write_text("".join(f"{pair[side]}\n" for pair in own), "utf-8")
