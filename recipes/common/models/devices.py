"""Getting tensors onto a model's device without making the host wait."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def real_places(lengths: Sequence[int], device: torch.device) -> Tensor:
    """The padding mask as (batch, time): true where a place is not padding."""
    return send(torch.arange(max(lengths)) < torch.tensor(lengths)[:, None], device)


def own_randomness(device: torch.device) -> AbstractContextManager[None]:
    """Some encoders draw random numbers even in eval mode. Dropout must not depend on whether they ran."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)
