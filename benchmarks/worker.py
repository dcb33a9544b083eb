"""One side of one job, in a process of its own. It reads a Spec from its argument, and writes figures.json."""

import json
import re
import resource
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from ..core import InputError
from ..core.training.precision import Precision
from ..core.training.ranks import pick_device
from ..recipes.common.cli.console import print_error
from . import averaging, inputs
from .jobs import Spec


def measure(spec: Spec) -> dict[str, Any]:
    device = pick_device(spec.device)
    spec = replace(spec, device=device.type, precision=Precision(torch.nn.Linear(1, 1).to(device), spec.precision).name)
    if spec.side == "prepare":
        (averaging.save_weight_files if spec.name == "merge" else inputs.prepare)(spec)
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        return {"device": name, "precision": spec.precision, "threads": torch.get_num_threads()}
    figures: dict[str, Any] = {"import_bytes": _peak_memory()}
    if spec.job.epochs:
        side = import_module(f".{spec.side}", __package__)  # neither pays for the other's imports
        figures |= side.train(spec)
    else:
        figures["seconds"] = (averaging.time_merge if spec.name == "merge" else averaging.time_ema)(spec)
    on_gpu = device.type == "cuda" and spec.name != "merge"
    figures["peak_bytes"] = torch.cuda.max_memory_allocated() if on_gpu else _peak_memory()
    files = [file.stat() for file in Path(spec.out).rglob("*") if file.is_file()]
    figures["written_bytes"] = sum({file.st_ino: file.st_size for file in files}.values())  # a hard link takes none
    if spec.job.epochs and "wer" not in figures and spec.inputs != "generated":
        figures["wer"] = side.exported_wer(spec)
    return figures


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
