"""A generated corpus: the whole recipe, offline, in seconds."""

import random
from pathlib import Path

from ...common.data.cache import cached

_WORDS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf", "six": "sechs"}
_SIZES = {"train": 96, "valid": 13, "test": 13}


def corpus() -> Path:
    return cached("smoke_en_de", _write_corpus)


def _write_corpus(folder: Path) -> None:
    rng = random.Random(0)
    sentences = dict[tuple[str, ...], None]()
    while len(sentences) < sum(_SIZES.values()):
        sentences[tuple(rng.choices(list(_WORDS), k=rng.randint(3, 5)))] = None
    remaining = list(sentences)
    for split, size in _SIZES.items():
        chosen = remaining[:size]
        remaining = remaining[size:]
        (folder / f"{split}.en").write_text("".join(f"{' '.join(words)}.\n" for words in chosen), "utf-8")
        (folder / f"{split}.de").write_text(
            "".join(f"{' '.join(map(_WORDS.__getitem__, w))}.\n" for w in chosen), "utf-8"
        )
