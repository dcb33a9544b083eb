"""How our own calls' time grows with their input."""

import gc
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from ..core import Group, build_optimizer, freeze
from ..recipes.classification.data import read_texts
from ..recipes.common.cli.console import table

#: From a size and a scratch folder, the call to time.
Preparer = Callable[[int, Path], Callable[[], object]]
_REPEATS = 5


def summary() -> str:
    rows = [["call", "size", "ms", "ten times that, ms", "ratio"]]
    for name, (prepare, size) in _CALLS.items():
        small, large = (min(_seconds(prepare, size * factor) for _ in range(_REPEATS)) for factor in (1, 10))
        rows.append([name, str(size), f"{small * 1000:.1f}", f"{large * 1000:.1f}", f"{large / small:.1f}x"])
    return table(rows, right=range(1, 5))


def _seconds(prepare: Preparer, size: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        call = prepare(size, Path(scratch))
        gc.collect()  # or a collection that the preparing has made due would fall into the call
        started = time.perf_counter()
        call()
        return time.perf_counter() - started


def _model(tensors: int) -> tuple[nn.Module, list[str]]:
    model = nn.ModuleList(nn.Linear(1, 1, bias=False) for _ in range(tensors + 1))
    return model, [f"{number}.weight" for number in range(tensors)]


def _freeze(size: int, scratch: Path) -> Callable[[], object]:
    model, names = _model(size)
    return lambda: freeze(model, names)


def _group(size: int, scratch: Path) -> Callable[[], object]:
    model, names = _model(size)
    return lambda: build_optimizer(model, torch.optim.AdamW, [Group(names, lr=0.1)])


def _table(columns: int, rows: int, scratch: Path) -> Callable[[], object]:
    lines = [["text", "label", *(f"c{number}" for number in range(columns))], *[["a"] * (columns + 2)] * rows]
    (file := scratch / "table.csv").write_text("".join(",".join(cells) + "\n" for cells in lines))
    return lambda: read_texts(file, None)


_CALLS: dict[str, tuple[Preparer, int]] = {
    "freeze, by exact names": (_freeze, 500),
    "build_optimizer, with a group of exact names": (_group, 500),
    "a table, by its columns": (lambda size, scratch: _table(size, 3, scratch), 5000),
    "a table, by its rows": (lambda size, scratch: _table(3, size, scratch), 10_000),
}
