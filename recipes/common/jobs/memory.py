"""A job's use of a GPU's memory: fixed weights in 16 bits, a trial of the largest batch, and advice if it runs out."""

import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from ....core import FitPlan, InputError
from ....core.freezing.half_precision import move_in_half
from ....core.names import Names
from ....core.training.precision import Precision
from ..models.devices import own_randomness
from ..schema import Config
from ..task import Task

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
#: Only CUDA's allocator has an exception of its own. These are the words of MPS, cuBLAS and the CPU's allocator.
_OUT_OF_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|can't allocate memory|not enough memory")


def move_model(model: nn.Module, device: torch.device, precision: str, fixed: Collection[str]) -> None:
    """Under mixed precision a GPU holds the ``fixed`` weights, which the job never trains, in 16 bits."""
    # The precision follows from a model's device and config, and must be known before all of it is there in fp32.
    probe = nn.LayerNorm(1, device=device)
    vars(probe)["config"] = getattr(model, "config", None)
    dtype = _HALF_TYPES.get(Precision(probe, precision).name)
    with _if_memory_runs_out("The weights alone do not fit. Choose a smaller model, or pass trainer.device=cpu."):
        if dtype and device.type != "cpu":
            move_in_half(model, device, dtype, fixed)
        else:
            model.to(device)


def try_largest_batch(task: Task, plan: FitPlan) -> None:
    """On a GPU, one forward and backward pass, so that a batch size which does not fit fails now and not hours in.

    It takes the stage in which most tensors train, and leaves the weights, the buffers and the cache as they were.
    """
    network, freezing, step = task.network, plan.freezing, plan.progress.step
    if network.device.type == "cpu" or plan.sharding or plan.is_over:
        return
    stages = [step, *(start for start in freezing.stages if step < start < plan.total)]
    with ExitStack() as undo, own_randomness(network.device), _buffers_restored(task.model):
        freezing.apply(min(stages, key=lambda start: len(freezing.at(start))))
        undo.callback(freezing.apply, step)
        undo.callback(task.model.zero_grad)
        if prefix := network.prefix:
            network.prefix = replace(prefix, config=replace(prefix.config, enabled=False))
            undo.callback(setattr, network, "prefix", prefix)
        if plan.options.step_in_backward:
            for parameter in (parameter for parameter in task.model.parameters() if parameter.requires_grad):
                undo.callback(parameter.register_post_accumulate_grad_hook(_drop_gradient).remove)
        reserved = _room_of_later_steps(plan)
        task.model.train()
        with plan.precision.autocast():
            summed, _ = task.loss(network.largest_batch(task.corpus, task.config.data.batch_size))
        if summed.requires_grad:
            summed.backward()
        reserved.clear()


def _room_of_later_steps(plan: FitPlan) -> list[Tensor]:
    """Empty tensors in the place of Adam's two moments, and of gradients that wait for further batches or ranks."""
    optimizer = plan.optimizer
    waiting = plan.options.accumulate > 1 or plan.shard.size > 1
    room = []
    for group in optimizer.param_groups:
        for parameter in (parameter for parameter in group["params"] if parameter.requires_grad):
            moments = 2 if "betas" in group and not optimizer.state.get(parameter) else 0
            room += [torch.empty_like(parameter) for _ in range(moments + waiting)]
    return room


def _drop_gradient(parameter: Tensor) -> None:
    parameter.grad = None


@contextmanager
def _buffers_restored(model: nn.Module) -> Iterator[None]:
    index = Names(model)
    before = {name: tensor.clone() for name, tensor in index.stored.items() if not isinstance(tensor, nn.Parameter)}
    yield
    for name, value in before.items():
        getattr(*index.owner(name)).copy_(value)


def advice_on_memory(config: Config, training: bool = False, resume: str = "") -> AbstractContextManager[None]:
    """Inside, running out of memory is an InputError with the ways out. ``resume`` is the command that goes on."""
    sizes = {key: getattr(config.data, key, None) for key in ("batch_size", "batch_tokens")}
    keys = [f"data.{key}={size // 2}" for key, size in sizes.items() if size and size > 1]
    others = ["a smaller model", "shorter examples"]
    trainer = config.trainer
    if training:
        others = ["+freeze=encoder", "+adapter=lora", *others]
        if keys and not trainer.step_in_backward:
            keys.append(f"trainer.accumulate={2 * trainer.accumulate}")
        if not trainer.activation_checkpointing:
            keys.append("trainer.activation_checkpointing=true")
        if config.average_kind() != "none" and not config.average.offload and trainer.device != "cpu":
            keys.append("average.offload=true")
    advice = f"These need less: smaller batches, {', '.join(others)}."
    if resume or keys:
        advice += "\n" + " ".join([f"Next: {resume}" if resume else "Run it again with:", *keys])
    return _if_memory_runs_out(advice)


@contextmanager
def _if_memory_runs_out(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        # CUDA's first sentences have the sizes, and the rest is about its allocator.
        reason = ". ".join(str(error).partition("\n")[0].split(". ")[:3]).rstrip(".")
        raise InputError(f"Memory ran out{f' ({reason})' if reason else ''}.\n{advice}") from None
