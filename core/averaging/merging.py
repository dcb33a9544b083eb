"""A weighted mean of weight files, streamed in blocks."""

import json
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from ..storage import store
from ..storage.atomic import replacing
from ..storage.blocks import Entry, write_blocks
from ..storage.packing import pack
from ..storage.store import PathLike
from ..storage.stored import Checkpoint, Contents
from ..storage.writing import write_checkpoint
from .adapters import mean_adapters, without_adapters
from .merge_inputs import Input, align, check_related, open_foreign, open_if_checkpoint


def merge(
    inputs: Sequence[PathLike],
    out: PathLike,
    weights: Sequence[float] | None = None,
    rename: Mapping[str, str] | None = None,
) -> Path:
    """Write the mean of ``inputs`` to a checkpoint folder or a .safetensors file. ``weights`` are normalised.

    What cannot be averaged comes from the newest input: the last, or of our checkpoints the one
    with the highest step. A run folder stands for its last checkpoint.
    """
    if isinstance(inputs, str | os.PathLike) or not (paths := [store.as_path(path) for path in inputs]):
        raise InputError("merge takes a list of one or more weight files or checkpoints.")
    shares = [1.0] * len(paths) if weights is None else list(weights)
    if len(shares) != len(paths):
        raise InputError(f"There are {len(paths)} inputs and {len(shares)} weights. Give one weight for each.")
    if not all(isinstance(share, int | float) and math.isfinite(share) for share in shares) or sum(shares) <= 0:
        raise InputError(f"The weights must be finite numbers with a sum above 0, not {shares}.")
    target = store.as_path(out)
    with tempfile.TemporaryDirectory() as spill:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # verifying a checkpoint takes longer than its mean
            ours = list(pool.map(open_if_checkpoint, paths))
        sources = [ours[place] or open_foreign(path, Path(spill, str(place))) for place, path in enumerate(paths)]
        check_related(sources)
        steps = [(source.stored.step, place) for place, source in enumerate(sources) if source.stored]
        newest = sources[max(steps)[1] if len(steps) == len(sources) else -1]
        write_mean(sources, shares, newest, target, rename)
    return target


def write_mean(
    sources: Sequence[Input],
    shares: Sequence[float],
    newest: Input,
    out: Path,
    rename: Mapping[str, str] | None = None,
    files: Mapping[str, bytes] | None = None,
) -> None:
    """``newest`` gives the types, the tensors that are not floats and the side files, which ``files`` override."""
    _protect_inputs(sources, out)
    # The newest is aligned once only, so that its renames are logged once.
    aligned = [*sources] if newest in sources else [*sources, newest]
    place = aligned.index(newest)
    rows = align([without_adapters(source) for source in aligned], rename)
    table = {name: (row[place], *row[: len(sources)]) for name, row in rows.items()}
    with tempfile.TemporaryDirectory() as spill:
        adapters = mean_adapters(sources, shares, {name: row[1:] for name, row in table.items()}, Path(spill, "mean"))
        table |= {name: (entry,) * (len(sources) + 1) for name, entry in adapters.items()}
        _write_table(table, sources, shares, newest, out, files)


def _write_table(
    table: Mapping[str, tuple[Entry, ...]],
    sources: Sequence[Input],
    shares: Sequence[float],
    newest: Input,
    out: Path,
    files: Mapping[str, bytes] | None,
) -> None:
    """A row of ``table`` is the newest input's entry, and then each source's."""
    paths = [str(source.path.resolve()) for source in sources]
    record = [{"path": path, "weight": share / sum(shares)} for path, share in zip(paths, shares, strict=True)]

    def write(file: Path, names: Sequence[str]) -> None:
        def block(name: str, start: int) -> Tensor:
            return _mean(name, table[name][0], table[name][1:], shares, start)

        write_blocks(file, {name: table[name][0] for name in names}, block, {"inputs": json.dumps(record)})

    if out.suffix == ".safetensors":
        with replacing(out) as draft:
            write(draft, list(table))
        return
    first: dict[object, str] = {}
    main = {name: first.setdefault(name if 0 in row[0].shape else row, name) for name, row in table.items()}
    donor = next((source.stored for source in [newest, *sources[::-1]] if source.stored), None)
    state: dict[str, Tensor] = {}
    contents = Contents(
        step=donor.step if donor else 0,
        names=list(table),
        aliases={name: stored for name, stored in main.items() if stored != name},
        parts=donor.parts if donor else {},
        state=pack({}, "state", {}),
        modules=pack(donor.unpacked(donor.modules) if donor else {}, "modules", state),
        inputs=record,
    )
    weights = {store.WEIGHTS: lambda file: write(file, list(first.values()))}
    side_files = (donor.side_files() if donor else {}) | dict(files or {})
    write_checkpoint(out, contents, {**weights, store.STATE: state} if state else weights, side_files)


def _protect_inputs(sources: Sequence[Input], out: Path) -> None:
    target = out.resolve()
    for source in sources:
        read = {source.path.resolve(), *(entry.file.resolve() for entry in source.entries.values())}
        # A folder that gains a weight file may then be read as that file.
        if target in read or (target.suffix == ".safetensors" and target.parent == source.path.resolve()):
            raise InputError(f"The output {out} is also an input, or lies inside one. Choose another.")
    store.check_outside(target)
    if store.is_checkpoint(target) and not Checkpoint.open(target).inputs:
        raise InputError(f"The output {out} is a checkpoint that no merge wrote, and would be lost. Choose another.")
    if out.suffix.lower() in (".pt", ".pth", ".ckpt", ".bin"):
        raise InputError(f"The output is a checkpoint folder or a .safetensors file, so not {out.name}.")


def _mean(name: str, newest: Entry, entries: Sequence[Entry], shares: Sequence[float], start: int) -> Tensor:
    if not (newest.dtype.is_floating_point or newest.dtype.is_complex):
        return newest.block(start)
    used = [pair for pair in zip(entries, shares, strict=True) if pair[1]]
    is_plain = all(entry.dtype == newest.dtype == torch.float32 and share > 0 for entry, share in used)
    if is_plain and np.isfinite(plain := _plain_mean(used, start)).all():
        return torch.from_numpy(plain)
    first = used[0][0].block(start)
    total = first.to(torch.promote_types(newest.dtype, torch.float64)) * used[0][1]
    same = torch.ones(len(first), dtype=torch.bool)
    for entry, share in used[1:]:
        block = entry.block(start)
        total.add_(block, alpha=share)
        same &= block == first
    mean = torch.where(same, first.to(newest.dtype), total.div_(sum(shares)).to(newest.dtype))
    # An infinity that all inputs share is a mask. Any other comes from a run that diverged.
    if not (mean.isfinite() | same).all():
        raise InputError(f"The mean of {name} is not finite. Leave out the input that has diverged.")
    return mean


@np.errstate(all="ignore")
def _plain_mean(used: Sequence[tuple[Entry, float]], start: int) -> NDArray[np.float32]:
    """Summed in float64, equal values round back to themselves, so none need comparing.

    NumPy, unlike torch, keeps to the thread that calls it.
    """
    (first, unit), *others = used
    summed = (raw := first.read(start)).view(np.float32).astype(np.float64)
    for entry, share in others:
        values = entry.read(start, raw).view(np.float32)
        summed += values if share == unit else values * np.float64(share / unit)
    return np.multiply(summed, unit / sum(share for _, share in used), out=raw.view(np.float32), casting="same_kind")
