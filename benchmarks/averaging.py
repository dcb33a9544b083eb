"""Both sides of the jobs merge and ema. Each function gives the seconds that it took."""

import os
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ..core import RunningAverage, freeze, merge
from .jobs import Spec

_DECAY = 0.999
_UPDATES = 200


def save_weight_files(spec: Spec) -> None:
    """240 MB each, shaped much as T5-small is."""
    shapes = [(32128, 512), *[(512, 512)] * 70, *[(2048, 512)] * 24, *[(512,)] * 32]
    shapes = shapes[1:4] if spec.inputs == "smoke" else shapes
    for file in _weight_files(spec):
        save_file({f"layers.{number}": torch.rand(shape) for number, shape in enumerate(shapes)}, file)


def time_merge(spec: Spec) -> float:
    started = time.perf_counter()
    (merge if spec.side == "ours" else _running_sum)(_weight_files(spec), Path(spec.out, "mean.safetensors"))
    return time.perf_counter() - started


def time_ema(spec: Spec) -> float:
    from transformers import WhisperForConditionalGeneration

    model: Any = WhisperForConditionalGeneration.from_pretrained(spec.model, dtype=torch.float32)
    for parameter in model.to(spec.device).parameters():
        parameter.data = parameter.data.clone()  # in memory, as trained weights are, and not mapped from their file
    freeze(model, "encoder")
    if spec.side == "ours":
        update = partial(RunningAverage(model, _DECAY).update)
    else:
        update = partial(AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(_DECAY)).update_parameters, model)
    times = []
    for _ in range(_UPDATES):
        started = time.perf_counter()
        update()
        if spec.device != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _weight_files(spec: Spec) -> list[Path]:
    return [Path(spec.shared, f"{number}.safetensors") for number in range(8)]


def _running_sum(files: list[Path], out: Path) -> None:
    total = {name: tensor.clone() for name, tensor in load_file(files[0]).items()}
    for file in files[1:]:
        for name, tensor in load_file(file).items():
            total[name] += tensor
    save_file({name: tensor.div_(len(files)) for name, tensor in total.items()}, out)
    with out.open("rb+") as stream:
        os.fsync(stream.fileno())
