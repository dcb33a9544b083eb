"""The mean of adapters. The mean of the A's times the mean of the B's is not the mean of the updates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ..freezing.lora import TENSORS, Update, split_adapters
from ..names import join
from ..storage.blocks import Entry, list_entries
from ..storage.writing import write_safetensors
from .merge_inputs import Input


def without_adapters(source: Input) -> Input:
    return replace(source, entries=split_adapters(source.entries)[0])


def mean_adapters(
    sources: Sequence[Input], shares: Sequence[float], table: Mapping[str, Sequence[Entry]], spill: Path
) -> dict[str, Entry]:
    """Side by side, the inputs' adapters make one of a higher rank, whose update is exactly their mean.

    ``table`` has each tensor's entry in each source. The adapters are written to the file ``spill``.
    """
    updates = [_by_weight(source) for source in sources]
    stacked: dict[str, torch.Tensor] = {}
    for name, entries in table.items():
        rows = zip(updates, entries, shares, strict=True)
        if found := [(own[entry], share / sum(shares)) for own, entry, share in rows if entry in own]:
            scale = found[0][0].scale
            a = torch.cat([update.a for update, _ in found])
            b = torch.cat([update.b * (share * update.scale / scale) for update, share in found], 1)
            path = name.rpartition(".")[0]
            stacked |= {join(path, local): tensor for local, tensor in zip(TENSORS, (a, b, scale), strict=True)}
    if not stacked:
        return {}
    write_safetensors(spill, stacked)
    return list_entries(spill)


def _by_weight(source: Input) -> dict[Entry | None, Update]:
    adapters = split_adapters(source.entries)[1]
    return {
        source.entries.get(join(path, "weight")): Update(*(e.whole() for e in own)) for path, own in adapters.items()
    }
