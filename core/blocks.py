"""safetensors files, a block at a time. The library reads and writes only whole tensors."""

import json
import math
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from .errors import InputError

BLOCK = 1 << 17
_MOST_THREADS = 4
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

    def block(self, start: int) -> Tensor:
        """Up to ``BLOCK`` of its flat values, from ``start``."""
        raw = np.empty(min(BLOCK, math.prod(self.shape) - start) * self.dtype.itemsize, np.uint8)
        with open(self.file, "rb") as stream:
            stream.seek(self.offset + start * self.dtype.itemsize)
            if stream.readinto(raw.data) != len(raw):
                raise InputError(f"{self.file} changed while it was read.")
        return torch.from_numpy(raw).view(self.dtype)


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
    for name in order:
        like = tensors[name]
        start, end = end, end + math.prod(like.shape) * like.dtype.itemsize
        header[name] = {"dtype": codes[like.dtype], "shape": like.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    threads, pending = min(torch.get_num_threads(), _MOST_THREADS), deque[Future[Tensor]]()
    with file.open("wb") as stream, ThreadPoolExecutor(threads) as pool:

        def drain(left: int) -> None:
            while len(pending) > left:
                stream.write(pending.popleft().result().view(torch.uint8).numpy().data)

        stream.write(len(text).to_bytes(8, "little") + text)
        for name in order:
            for start in range(0, math.prod(tensors[name].shape), BLOCK):
                pending.append(pool.submit(block, name, start))
                drain(2 * threads)
        drain(0)
