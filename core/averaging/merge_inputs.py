"""The inputs of a merge: found without loading them, brought to the same names, and checked."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import Hint, InputError, some
from ..loading.keymap import Renaming, check_rules, log_renames, map_keys, parse_rules, propose_renames
from ..loading.reader import read_weights, safetensors_files
from ..storage import store
from ..storage.blocks import Entry, list_entries
from ..storage.stored import Checkpoint
from ..storage.writing import write_safetensors


@dataclass(frozen=True)
class Input:
    path: Path
    entries: dict[str, Entry]
    #: None for another toolkit's file.
    stored: Checkpoint | None = None

    def json(self, name: str) -> Any:
        """One of the files that lie beside the weights, or None."""
        if self.stored is not None and not (name in self.stored.files and self.stored.file(name)):
            return None
        try:
            return json.loads((self.path / name).read_bytes())
        except (OSError, ValueError):
            return None


def open_checkpoint(folder: Path) -> Input:
    stored = Checkpoint.open(folder)
    files = [stored.file(name) for name in (store.WEIGHTS, store.FROZEN) if name in stored.files]
    entries = {name: entry for file in files for name, entry in list_entries(file).items()}
    return Input(folder, {n: entries[stored.stored_as(n)] for n in stored.names}, stored)


def open_if_checkpoint(path: Path) -> Input | None:
    found = store.find_final(path)
    return None if found is None else open_checkpoint(found)


def open_foreign(path: Path, spill: Path) -> Input:
    """A pickle cannot be read in part, so it is copied to the file ``spill`` as safetensors."""
    if files := safetensors_files(path):
        return Input(path, {name: entry for file in files for name, entry in list_entries(file).items()})
    tensors = read_weights(path)
    first: dict[object, str] = {}
    main = {name: first.setdefault((t.data_ptr(), t.dtype, t.shape, t.stride()), name) for name, t in tensors.items()}
    write_safetensors(spill, {name: tensors[name] for name in first.values()})
    entries = list_entries(spill)
    return Input(path, {name: entries[main[name]] for name in tensors})


def cumulative_mean(source: Input) -> Input:
    """A checkpoint's running average in place of its weights. One that it lacks was frozen all along."""
    assert source.stored is not None
    means = list_entries(source.stored.file(store.AVERAGE))
    stored_as = source.stored.stored_as
    return replace(source, entries={n: means.get(stored_as(n), entry) for n, entry in source.entries.items()})


def align(inputs: Sequence[Input], rename: Mapping[str, str] | None) -> dict[str, tuple[Entry, ...]]:
    """Name -> its entry in each input. The names are those of the input with the fewest legacy keys."""
    rules = parse_rules(rename)

    def legacy_keys(source: Input) -> int:
        return sum(bool(to.rules) for to in map_keys(source.entries, None, rules).values())

    failure = None
    for model in sorted(inputs, key=lambda source: (legacy_keys(source), -inputs.index(source))):
        # A name that all inputs share may be the model's real one, however old it looks.
        names = [to.key for to in map_keys(model.entries, None, rules, cautious=True).values()]
        mappings = [map_keys(source.entries, names, rules) for source in inputs]
        try:
            table = _tabulate(inputs, mappings, inputs.index(model), rename or {})
        except InputError as error:
            failure = failure or error
        else:
            check_rules(mappings, rules)
            for mapping in mappings:
                log_renames(mapping)
            return table
    assert failure is not None
    raise failure


def _tabulate(
    inputs: Sequence[Input], mappings: Sequence[Mapping[str, Renaming]], model: int, rename: Mapping[str, str]
) -> dict[str, tuple[Entry, ...]]:
    tables = [{m[key].key: entry for key, entry in s.entries.items()} for s, m in zip(inputs, mappings, strict=True)]
    # An input may leave out an alias that another shows to be tied, as hub files do.
    for shows in tables:
        ties: dict[Entry, list[str]] = {}
        for name, entry in shows.items():
            if 0 not in entry.shape:
                ties.setdefault(entry, []).append(name)
        for table in tables:
            for tie in ties.values():
                if present := [table[name] for name in tie if name in table]:
                    table |= {name: present[0] for name in tie if name not in table}
    reference = tables[model]
    for source, table in zip(inputs, tables, strict=True):
        if faults := _differences(table, reference):
            own, wanted = ({name: entry.shape for name, entry in t.items()} for t in (source.entries, reference))
            advice: list[str | Hint] = []
            if table.keys() != reference.keys() and (proposed := propose_renames(own, wanted, rename)):
                advice = ["\nIf a layer was renamed, pass ", Hint("rename", {**rename, **proposed})]
            raise InputError(f"{source.path} cannot be averaged with {inputs[model].path}.{faults}", *advice)
    return {name: tuple(table[name] for table in tables) for name in reference}


def _differences(table: Mapping[str, Entry], reference: Mapping[str, Entry]) -> str:
    shared = [(name, entry, reference[name]) for name, entry in table.items() if name in reference]
    faults = {
        "It lacks": [name for name in reference if name not in table],
        "It alone has": [name for name in table if name not in reference],
        "Another shape": [f"{n} {list(a.shape)} against {list(b.shape)}" for n, a, b in shared if a.shape != b.shape],
        "Another type": [
            f"{name} {a.dtype} against {b.dtype}"
            for name, a, b in shared
            if (a.dtype.is_floating_point, a.dtype.is_complex) != (b.dtype.is_floating_point, b.dtype.is_complex)
        ],
    }
    return "".join(f"\n{label}: {some(items)}" for label, items in faults.items() if items)


def vocabulary(tokenizer: Mapping[str, Any]) -> dict[str, int]:
    """Token -> id, from the content of a tokenizer.json. It says what each row of an embedding means."""
    vocab = tokenizer.get("model", {}).get("vocab", {})
    ids = vocab if isinstance(vocab, dict) else {piece: number for number, (piece, _) in enumerate(vocab)}
    return ids | {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}


def check_related(inputs: Sequence[Input]) -> None:
    """Refuse inputs whose weights, as far as their folders show, do not mean the same thing."""
    tokenizers = [(s.path, vocabulary(found)) for s in inputs if isinstance(found := s.json(store.TOKENIZER), dict)]
    for path, tokens in tokenizers:
        if tokens != tokenizers[0][1]:
            raise InputError(f"{path} and {tokenizers[0][0]} have different tokenizers, so they cannot be averaged.")
    origins = [(s.path, found) for s in inputs if s.stored and (found := s.json(store.ORIGIN))]
    ancestors = {start for _, origin in origins for start in origin["ancestors"] if start != origin["start"]}
    starts = {origin["start"]: f"{path} ({origin['name']})" for path, origin in origins}
    if len(unrelated := [text for start, text in starts.items() if start not in ancestors]) > 1:
        raise InputError(
            f"{unrelated[0]} and {unrelated[1]} had different starting models, so their average would be noise. "
            "Average runs that began from the same weights."
        )
