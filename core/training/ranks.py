"""Ranks and devices. Each function also works in a lone process."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import Hint, InputError, require_choice
from .task import Shard

log = logging.getLogger(__name__)

Result = TypeVar("Result")


def current_shard() -> Shard:
    if dist.is_available() and dist.is_initialized():
        return Shard(dist.get_rank(), dist.get_world_size())
    return Shard()


def pick_device(name: str) -> torch.device:
    """The device for "auto", "cpu", "cuda" or "mps": under torchrun, this rank's GPU."""
    require_choice("device", name, ["auto", "cpu", "cuda", "mps"])
    if name == "auto":
        name = "cuda" if _has_working_gpu() else "mps" if torch.backends.mps.is_available() and _is_alone() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps":
        if not (torch.backends.mps.is_available() and _is_alone()):
            raise InputError("device mps needs an Apple GPU that torch sees, and takes one process only. Use cpu.")
        log.info("Using the Apple GPU (mps), which is tested only in simulation. The device cpu is the other choice.")
        return torch.device("mps")
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    gpus = torch.cuda.device_count() if _has_working_gpu() else 0
    if local_rank >= gpus:
        raise InputError(f"device cuda needs GPU {local_rank}, and torch sees {gpus} GPUs. Use cpu, or fewer ranks.")
    torch.cuda.set_device(local_rank)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each new shape, and most batches have one
    return torch.device("cuda", local_rank)


def _is_alone() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) == 1


def _has_working_gpu() -> bool:
    """A GPU that does not work is an error. torch tells of an old driver only once, in a Python warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        works = torch.cuda.is_available()
    if not works and (caught or torch.cuda.device_count()):
        reason = str(caught[0].message) if caught else "Its driver may be too old for this torch."
        raise InputError(f"The GPU cannot be used. {reason}\nTo run on the CPU, pass ", Hint("device", "cpu"))
    return works


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other ranks, if torchrun started any."""
    if _is_alone() or dist.is_initialized():
        yield
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    has_failed = True
    try:
        yield
        has_failed = False
    finally:
        # NCCL's teardown waits for the other ranks, which may be waiting for this one.
        if not (has_failed and device.type == "cuda"):
            dist.destroy_process_group()


def add_up(values: Sequence[float], device: torch.device) -> list[float]:
    """Each value summed over the ranks."""
    if current_shard().size == 1:
        return list(values)
    totals = torch.tensor(values, dtype=torch.float64, device=device)
    dist.all_reduce(totals)
    return totals.tolist()


def gather(value: Result) -> list[Result]:
    """Every rank's value, in rank order."""
    values: list[Any] = [value] * current_shard().size
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def copy_from_first(tensors: Sequence[Tensor]) -> None:
    if current_shard().size > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)


def on_rank_zero(action: Callable[[], Result]) -> Result:
    """Run ``action`` on rank 0 alone. Every rank gets its result, or its input or disk error."""
    shard = current_shard()
    if shard.size == 1:
        return action()
    outcome: Any = None
    try:
        outcome = action() if shard.rank == 0 else None
    except (InputError, OSError) as error:
        outcome = error
    first: Result = gather(outcome)[0]
    if isinstance(first, InputError | OSError):
        raise first
    return first
