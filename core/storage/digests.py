"""SHA-256 digests of tensors. Those of unchanged tensors are remembered, since a large model takes seconds to hash."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from ..freezing.half_precision import exact

#: Lays tensors out as bytes.
Serializer = Callable[[Mapping[str, Tensor]], Iterable[bytes | memoryview]]

_SUMMED_BYTES = 4096
_known: dict[tuple[Serializer, str], str] = {}


def content_digest(tensors: Mapping[str, Tensor]) -> str:
    """Of their names, types, shapes and values. It is the same on any device."""
    return digest_as(_with_names, tensors)


def digest_as(serialize: Serializer, tensors: Mapping[str, Tensor]) -> str:
    tensors = {name: exact(tensor) for name, tensor in sorted(tensors.items())}
    key = serialize, _sha256(_fingerprint(tensors))
    if key not in _known:
        _known[key] = _sha256(serialize(tensors))
    return _known[key]


def bytes_of(tensor: Tensor) -> memoryview:
    return _flat_bytes(tensor).cpu().numpy().data


def _with_names(tensors: Mapping[str, Tensor]) -> Iterator[bytes | memoryview]:
    for name, tensor in tensors.items():
        yield f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode()
        yield bytes_of(tensor)


def _fingerprint(tensors: Mapping[str, Tensor]) -> Iterator[bytes | memoryview]:
    """Each tensor's address and version, and 64-bit sums of its blocks, taken on its own device.

    The sums show a write by a fused optimizer or through ``.data``, which raises no version.
    """
    for name, tensor in tensors.items():
        version = None if tensor.is_inference() else tensor._version
        yield f"{name} {tensor.dtype} {tensor.shape} {tensor.data_ptr()} {version}\n".encode()
        raw = _flat_bytes(tensor)
        if raw.storage_offset() % torch.int64.itemsize:
            raw = raw.clone()
        end = len(raw) - len(raw) % _SUMMED_BYTES
        sums = raw[:end].view(-1, _SUMMED_BYTES).view(torch.int64).sum(1)
        yield bytes_of(torch.cat([_flat_bytes(sums), raw[end:]]))


def _flat_bytes(tensor: Tensor) -> Tensor:
    """Its values as they read: torch keeps a conjugation or a negation as a flag."""
    plain = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return plain.as_strided([plain.numel()], [1]).view(torch.uint8)


def _sha256(pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
