"""What check_data.py says about a corpus."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..recipes.common.data.corpus import Reading
from ..recipes.common.data.kind import DataKind
from ..recipes.common.data.text_files import ungarbled

_BINS = 10
_BAR = 40
_MOST_SHOWN = 20
_RARE = 1e-4


def summary(kind: DataKind, reading: Reading[Any]) -> Iterator[str]:
    dropped = f", {len(reading.dropped)} dropped" if reading.dropped else ""
    yield f"Format:   {reading.format}"
    yield f"Examples: {len(reading.examples)} usable, {len(reading.faults)} bad{dropped}"
    if examples := reading.examples:
        yield from kind.describe(examples)
        for title, size in kind.sizes.items():
            yield from _histogram(title, np.fromiter(map(size, examples), float))
        yield from _odd_characters(kind, examples)
        yield "\nDuplicates:"
        yield from (_repeats(kind, examples, what) for what in kind.keys)
    for title, rows in (("Dropped rows", reading.dropped), ("Bad rows", reading.faults)):
        if rows:
            yield f"\n{title}:"
            yield from (row if row.isprintable() else repr(row)[1:-1] for row in rows)


def _histogram(title: str, values: np.ndarray) -> Iterator[str]:
    yield f"\n{title}: least {values.min():.4g}, median {np.median(values):.4g}, most {values.max():.4g}"
    width = next(
        size for power in range(-1, 9) for step in (1, 2, 5) if (size := step * 10.0**power) * _BINS > values.max()
    )
    width = max(width, 1) if title.endswith("words") else width
    counts = np.bincount((values / width + 1e-9).astype(int))
    for index, count in enumerate(counts.tolist()):
        span = f"{index * width:g} to {(index + 1) * width:g}"
        yield f"{span:>12} {count:8}  {'#' * -(-count * _BAR // counts.max())}".rstrip()


def _odd_characters(kind: DataKind, examples: Sequence[Any]) -> Iterator[str]:
    """Invisible ones, symbols, and letters of a script that the rest of the corpus hardly has."""

    def texts(part: Sequence[Any]) -> Iterator[tuple[str, str]]:
        return (located for example in part for located in kind.texts(example))

    counts: Counter[str] = Counter()
    for start in range(0, len(examples), 10_000):
        joined = "".join(text for _, text in texts(examples[start : start + 10_000]))
        tally = np.bincount(np.frombuffer(joined.encode("utf-32-le"), np.uint32))
        counts.update({chr(code): int(tally[code]) for code in tally.nonzero()[0]})
    scripts: Counter[str] = Counter()
    for character in filter(str.isalpha, counts):
        scripts[_script(character)] += counts[character]

    def is_odd(character: str) -> bool:
        if character.isalpha():
            return scripts[_script(character)] <= max(scripts.total() * _RARE, 2) < scripts.total() / 10
        return character != " " and (unicodedata.category(character)[0] in "CZS" or character in "[]{}\\_*#@")

    odd = [character for character, _ in counts.most_common() if is_odd(character)]
    yield f"\nOdd characters: {len(odd) or 'none'}"
    for character in odd[:_MOST_SHOWN]:
        first = next(where for where, text in texts(examples) if character in text)
        name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
        yield f"  {character!r} {name}: {counts[character]}, first at {first}"
    if garbled := [at for at, text in texts(examples) if "Â" in text and any(ungarbled(w) != w for w in text.split())]:
        yield f"  {len(set(garbled))} rows look garbled by a wrong encoding, first at {garbled[0]}"


def _script(letter: str) -> str:
    return unicodedata.name(letter, "?").split()[0]


def _repeats(kind: DataKind, examples: Sequence[Any], what: str) -> str:
    # Hashes, since a set of a million keys would take more memory than the corpus.
    hashes = np.fromiter(map(hash, map(kind.keys[what], examples)), np.int64)
    is_repeat = np.ones(len(hashes), bool)
    is_repeat[np.unique(hashes, return_index=True)[1]] = False
    first = f", first at {kind.texts(examples[int(is_repeat.argmax())])[0][0]}" if is_repeat.any() else ""
    return f"  {is_repeat.sum()} rows repeat {what} of an earlier one{first}"
