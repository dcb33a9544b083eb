"""One side of one job, in a process of its own. It reads a Spec from its argument, and writes figures.json."""

import json
import re
import resource
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...core import InputError
from ...core.training.precision import Precision
from ...core.training.ranks import pick_device
from ...recipes.common.cli.console import print_error
from . import inputs, ours, peers
from .jobs import Spec

_UPDATES = 200


def measure(spec: Spec) -> dict[str, Any]:
    device = pick_device(spec.device)
    out = Path(spec.out)
    spec = replace(spec, device=device.type, precision=Precision(torch.nn.Linear(1, 1).to(device), spec.precision).name)
    if spec.side == "prepare":
        inputs.prepare(spec)
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
        return {"device": name, "precision": spec.precision, "threads": torch.get_num_threads()}
    side = ours if spec.side == "ours" else peers
    imports = _peak_memory()
    if spec.job == "merge":
        started = time.perf_counter()
        side.average_files(inputs.weight_files(Path(spec.shared)), out / "mean.safetensors")
        figures = {"seconds": time.perf_counter() - started}
    elif spec.job == "ema":
        figures = {"seconds": _time_updates(side, spec, device)}
    else:
        figures = side.train(spec)
    # A hard link takes no more of the disk.
    written = sum(
        {(status := file.stat()).st_ino: status.st_size for file in out.rglob("*") if file.is_file()}.values()
    )
    peak = torch.cuda.max_memory_allocated() if device.type == "cuda" and spec.job != "merge" else _peak_memory()
    return figures | {"peak_bytes": peak, "import_bytes": imports, "written_bytes": written}


def _time_updates(side: Any, spec: Spec, device: torch.device) -> float:
    from transformers import WhisperForConditionalGeneration

    model: Any = WhisperForConditionalGeneration.from_pretrained(Path(spec.shared, "model"))
    for parameter in model.to(device).parameters():
        parameter.data = parameter.data.clone()  # in memory, as trained weights are, and not mapped from their file
    update = side.ema_update(model, 0.999)
    times = []
    for _ in range(_UPDATES):
        started = time.perf_counter()
        update()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _peak_memory() -> int:
    # Linux's getrusage carries the parent's peak over into a child.
    status = Path("/proc/self/status")
    if found := status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text()):
        return int(found[1]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << (0 if sys.platform == "darwin" else 10)


def main() -> None:
    spec = Spec(**json.loads(sys.argv[1]))
    try:
        Path(spec.out, "figures.json").write_text(json.dumps(measure(spec)))
    except InputError as error:
        print_error(str(error))
        sys.exit(1)
