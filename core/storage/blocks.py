"""safetensors files, a block or a tensor at a time. The library writes only what is all in CPU memory at once."""

import json
import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..errors import InputError

BLOCK = 1 << 18
_MOST_THREADS = 4
_SECONDS_BETWEEN_SYNCS = 0.03
_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "C64": torch.complex64,
    "BOOL": torch.bool,
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
}
CODES = {dtype: code for code, dtype in _DTYPES.items()}


@dataclass(frozen=True)
class Entry:
    """Where one tensor lies. Tied tensors have equal entries."""

    file: Path
    offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]

    def read(self, start: int, raw: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
        """The bytes of up to ``BLOCK`` of its flat values, from ``start``; in ``raw``, if that is given."""
        if raw is None:
            raw = np.empty(min(BLOCK, math.prod(self.shape) - start) * self.dtype.itemsize, np.uint8)
        with open(self.file, "rb", buffering=0) as stream:
            stream.seek(self.offset + start * self.dtype.itemsize)
            done = 0
            while done < len(raw):
                if not (count := stream.readinto(raw.data[done:])):
                    raise InputError(f"{self.file} changed while it was read.")
                done += count
        return raw

    def block(self, start: int) -> Tensor:
        return torch.from_numpy(self.read(start)).view(self.dtype)

    def whole(self) -> Tensor:
        flat = torch.empty(math.prod(self.shape), dtype=self.dtype)
        self.read(0, flat.view(torch.uint8).numpy())
        return flat.view(self.shape)


def list_entries(file: Path) -> dict[str, Entry]:
    """Those of an input to a merge."""
    entries = all_entries(file)
    for name, entry in entries.items():
        if CODES[entry.dtype].startswith("F8"):
            raise InputError(f"{file}: {name} is quantised ({entry.dtype}), and cannot be averaged.")
    return entries


def all_entries(file: Path) -> dict[str, Entry]:
    try:
        with safe_open(file, "pt", backend="pread"):  # checks the header against the file
            pass
    except SafetensorError as error:
        raise InputError(f"{file} is damaged or cut short ({error}). Copy or download it again.") from None
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        start = stream.tell()
    header.pop("__metadata__", None)
    if odd := [name for name, item in header.items() if item["dtype"] not in _DTYPES]:
        raise InputError(f"{file}: {odd[0]} is quantised ({header[odd[0]]['dtype']}). Save it in a plain type.")
    return {
        name: Entry(file, start + item["data_offsets"][0], _DTYPES[item["dtype"]], tuple(item["shape"]))
        for name, item in header.items()
    }


def lay_out(tensors: Mapping[str, Entry | Tensor], metadata: Mapping[str, str]) -> tuple[bytes, dict[str, int]]:
    """A file's header and, in the file's order, where each tensor begins after it."""
    header: dict[str, object] = {"__metadata__": {"format": "pt", **metadata}}
    offsets = {}
    end = 0
    # The widest types come first, which keeps every tensor aligned.
    for name, like in sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize):
        offsets[name] = end
        end += math.prod(like.shape) * like.dtype.itemsize
        header[name] = {"dtype": CODES[like.dtype], "shape": like.shape, "data_offsets": [offsets[name], end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, offsets


def write_blocks(
    file: Path, tensors: Mapping[str, Entry], block: Callable[[str, int], Tensor], metadata: Mapping[str, str]
) -> None:
    """Write each name as a tensor of its entry's type and shape. A few threads call ``block(name, start)``."""
    header, offsets = lay_out(tensors, metadata)
    file.write_bytes(header)
    work = [(name, start) for name in offsets for start in range(0, math.prod(tensors[name].shape), BLOCK)]
    pending = iter(work)

    def write_some() -> None:
        with file.open("r+b") as stream:
            for name, start in pending:
                stream.seek(len(header) + offsets[name] + start * tensors[name].dtype.itemsize)
                stream.write(block(name, start).view(torch.uint8).numpy().data)

    threads = min(torch.get_num_threads(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool, file.open("r+b") as synced:
        try:
            writers = {pool.submit(write_some) for _ in range(threads)}
            while writers:
                finished, writers = wait(writers, _SECONDS_BETWEEN_SYNCS)
                for writer in finished:
                    writer.result()
                os.fsync(synced.fileno())  # the disk works while the threads do, and not after them
        finally:
            work.clear()  # after an error or Ctrl-C, the other threads stop too
