"""safetensors files, a block at a time. The library reads and writes only whole tensors."""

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
}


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
        return torch.cat([self.block(start) for start in range(0, math.prod(self.shape), BLOCK)]).view(self.shape)


def list_entries(file: Path) -> dict[str, Entry]:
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
        raise InputError(f"{file}: {odd[0]} is quantised ({header[odd[0]]['dtype']}), and cannot be averaged.")
    return {
        name: Entry(file, start + item["data_offsets"][0], _DTYPES[item["dtype"]], tuple(item["shape"]))
        for name, item in header.items()
    }


def write_blocks(
    file: Path, tensors: Mapping[str, Entry], block: Callable[[str, int], Tensor], metadata: Mapping[str, str]
) -> None:
    """Write each name as a tensor of its entry's type and shape. A few threads call ``block(name, start)``."""
    codes = {dtype: code for code, dtype in _DTYPES.items()}
    # The widest types come first, which keeps every tensor aligned.
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header: dict[str, object] = {"__metadata__": {"format": "pt", **metadata}}
    end = 0
    indices = {}
    for name in order:
        like = tensors[name]
        start = end
        end = end + math.prod(like.shape) * like.dtype.itemsize
        indices[name] = start
        header[name] = {"dtype": codes[like.dtype], "shape": like.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write_bytes(head := len(text).to_bytes(8, "little") + text)
    work = [(name, start) for name in order for start in range(0, math.prod(tensors[name].shape), BLOCK)]
    pending = iter(work)

    def write_some() -> None:
        with file.open("r+b") as stream:
            for name, start in pending:
                stream.seek(len(head) + indices[name] + start * tensors[name].dtype.itemsize)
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
