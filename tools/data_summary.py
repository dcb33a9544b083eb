"""What check_data.py says about a corpus."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..recipes.asr.corpus import describe_rates
from ..recipes.asr.formats.manifest import Example
from ..recipes.common.data.corpus import Reading
from ..recipes.translation.data.pairs import Pair

_BINS = 10
_BAR = 40
_MOST_SHOWN = 10
_RARE = 1e-4
# UTF-8 that was once read as Windows-1252.
_MOJIBAKE = re.compile("[ÃÂ][\xa0-\xbf]|â€")


def speech_row(example: Example) -> dict[str, object]:
    clip = example.clip
    row = {"id": example.id, "audio": clip.path, "text": example.text, "seconds": round(clip.seconds, 6)}
    row |= {"language": example.language} if example.language else {}
    row |= {"speaker": example.speaker} if example.speaker else {}
    return row | ({"offset": round(clip.start / clip.rate, 6)} if clip.start else {})


def pair_row(pair: Pair) -> dict[str, object]:
    return {"source": pair.source, "target": pair.target}


def speech(reading: Reading[Example]) -> Iterator[str]:
    yield from _counts(reading)
    if examples := reading.examples:
        seconds = np.fromiter((example.clip.seconds for example in examples), float)
        rates = describe_rates(example.clip for example in examples)
        yield f"Audio:    {seconds.sum() / 3600:.2f} hours ({seconds.sum():.1f} s); {rates}"
        if speakers := {example.speaker for example in examples} - {""}:
            yield f"Speakers: {len(speakers)}"
        yield from _histogram("Seconds", seconds)
        yield from _odd_characters(examples, lambda example: example.text)
        yield "\nDuplicates:"
        yield _repeats("the audio", examples, lambda example: example.identity)
        yield _repeats("the id", examples, lambda example: example.id)
        yield _repeats("the text", examples, lambda example: example.text)
    yield from _bad_rows(reading)


def parallel(reading: Reading[Pair]) -> Iterator[str]:
    yield from _counts(reading)
    if pairs := reading.examples:
        yield from _histogram("Source words", np.fromiter((len(pair.source.split()) for pair in pairs), float))
        yield from _histogram("Target words", np.fromiter((len(pair.target.split()) for pair in pairs), float))
        yield from _odd_characters(pairs, lambda pair: f"{pair.source} {pair.target}")
        yield "\nDuplicates:"
        yield _repeats("the pair", pairs, lambda pair: (pair.source, pair.target))
        yield _repeats("the source", pairs, lambda pair: pair.source)
        yield f"  {sum(pair.source == pair.target for pair in pairs)} targets are a copy of their source"
    yield from _bad_rows(reading)


def labelled(reading: Reading[Any]) -> Iterator[str]:
    yield from _counts(reading)
    if texts := reading.examples:
        sizes = Counter(example.target for example in texts).most_common()
        smallest, largest = (f"{label!r} with {rows} rows" for label, rows in (sizes[-1], sizes[0]))
        yield f"Labels:   {len(sizes)}, from {smallest} to {largest}"
        yield from _histogram("Text words", np.fromiter((len(example.text.split()) for example in texts), float))
    yield from _bad_rows(reading)


#: For each kind of corpus: an example as JSON, and the summary.
KINDS: dict[str, tuple[Callable[[Any], dict[str, object]], Callable[[Any], Iterator[str]]]] = {
    "speech": (speech_row, speech),
    "pairs": (pair_row, parallel),
    "labels": (lambda example: {"text": example.text, "label": example.target}, labelled),
}


def _counts(reading: Reading[Any]) -> Iterator[str]:
    dropped = f", {len(reading.dropped)} dropped" if reading.dropped else ""
    yield f"Format:   {reading.format}"
    yield f"Examples: {len(reading.examples)} usable, {len(reading.faults)} bad{dropped}"


def _bad_rows(reading: Reading[Any]) -> Iterator[str]:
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


def _where(example: Example | Pair, text: str = "") -> str:
    file = example.target_file if isinstance(example, Pair) and text not in example.source else example.file
    return f"{file}:{example.line}"


def _odd_characters(examples: Sequence[Any], text: Callable[[Any], str]) -> Iterator[str]:
    """Invisible ones, symbols, and letters of a script that the rest of the corpus hardly has."""
    counts: Counter[str] = Counter()
    for start in range(0, len(examples), 10_000):
        codes = np.frombuffer("".join(map(text, examples[start : start + 10_000])).encode("utf-32-le"), np.uint32)
        tally = np.bincount(codes)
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
    for character in odd[: 2 * _MOST_SHOWN]:
        first = next(example for example in examples if character in text(example))
        name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
        yield f"  {character!r} {name}: {counts[character]}, first at {_where(first, character)}"
    if counts.keys() & set("ÃÂâ") and (garbled := [example for example in examples if _MOJIBAKE.search(text(example))]):
        yield f"  {len(garbled)} rows look garbled by a wrong encoding, first at {_where(garbled[0])}"


def _script(letter: str) -> str:
    return unicodedata.name(letter, "?").split()[0]


def _repeats(what: str, examples: Sequence[Any], key: Callable[[Any], object]) -> str:
    # Hashes, since a set of a million keys would take more memory than the corpus.
    hashes = np.fromiter((hash(key(example)) for example in examples), np.int64)
    is_repeat = np.ones(len(hashes), bool)
    is_repeat[np.unique(hashes, return_index=True)[1]] = False
    first = f", first at {_where(examples[int(is_repeat.argmax())])}" if is_repeat.any() else ""
    return f"  {is_repeat.sum()} rows repeat {what} of an earlier one{first}"
