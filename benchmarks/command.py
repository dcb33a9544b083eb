"""The command line of tools/benchmark.py."""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..core.errors import InputError, require_choice, require_int
from ..core.training.options import PRECISIONS
from ..tools.flags import run_tool
from . import results
from .jobs import JOBS, TURBO, Spec

log = logging.getLogger("frostline.benchmark")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Run each job with Frostline and with its peer, in turns and in separate processes."
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {' '.join(JOBS)}; default: all but turbo's")
    parser.add_argument("--only-ours", action="store_true", help="leave the peer out")
    parser.add_argument("--growth", action="store_true", help="instead, time our own calls at two sizes")
    parser.add_argument("--an4", type=Path, metavar="FOLDER", help="with AN4's train.jsonl, valid.jsonl and test.jsonl")
    parser.add_argument("--repeats", type=int, metavar="N", help="default: 3 for training, and 1 for turbo")
    parser.add_argument(
        "--inputs",
        choices=["real", "generated", "smoke"],
        default="real",
        help="generated has the real sizes and needs no network; smoke only shows that all runs",
    )
    parser.add_argument("--threads", type=int, metavar="N", help="for both sides; default: torch's")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto")
    parser.add_argument("--precision", choices=PRECISIONS, default="auto")
    parser.add_argument("--out", type=Path, metavar="FILE.json", help="every figure of every run")
    parser.add_argument("--chart", type=Path, metavar="FILE.png")
    return run_tool(_benchmark, parser.parse_args(argv))


def _benchmark(flags: argparse.Namespace) -> None:
    if flags.growth:
        from .growth import summary

        print(summary())
        return
    names = _checked_jobs(flags)
    figures: dict[str, dict[str, list[Any]]] = {}
    with tempfile.TemporaryDirectory() as shared:
        an4 = os.path.abspath(flags.an4 or "")
        for name in names:
            spec = Spec(name, "prepare", flags.inputs, shared, flags.device, flags.precision, an4)
            setting = _in_own_process(spec, flags.threads)
            figures[name] = {"ours": []} if flags.only_ours else {"ours": [], "peer": []}
            for repeat in range(flags.repeats or spec.job.repeats):
                for side, runs in figures[name].items():
                    runs.append(_in_own_process(replace(spec, side=side, repeat=repeat), flags.threads))
                    log.info("%s, %s: %.4g s", name, side, runs[-1]["seconds"])
            if flags.out:
                ratios = {job: results.ratio(sides) for job, sides in figures.items() if "peer" in sides}
                record = setting | {"inputs": flags.inputs, "ratios": ratios, "jobs": figures}
                flags.out.write_text(json.dumps(record, indent=2))
    print(f"{setting['device']}, {setting['threads']} threads, {setting['precision']}, {flags.inputs} inputs\n")
    print(results.summary(figures, has_scores=flags.inputs == "real"))
    if flags.chart:
        results.draw(figures, flags.chart)


def _checked_jobs(flags: argparse.Namespace) -> list[str]:
    """The jobs to run. Every flag is checked first, since they take hours."""
    lacks_an4 = flags.inputs == "real" and not (flags.an4 and (flags.an4 / "train.jsonl").is_file())
    impossible = {name for name, job in JOBS.items() if job.corpus == "an4" and lacks_an4}
    if impossible and (flags.an4 or impossible & set(flags.jobs)):
        raise InputError("The jobs on AN4 need --an4, a folder with train.jsonl, valid.jsonl and test.jsonl.")
    names: list[str] = flags.jobs or [
        name for name, job in JOBS.items() if name not in impossible and job.model != TURBO
    ]
    for name in names:
        require_choice("JOB", name, JOBS)
        needed = [] if flags.only_ours or not JOBS[name].epochs else ["accelerate", *["peft"] * JOBS[name].has_adapters]
        if missing := [package for package in needed if not find_spec(package)]:
            raise InputError(f"The peer of the job {name} needs more: pip install {' '.join(missing)}")
    for name in ("repeats", "threads"):
        require_int(f"--{name}", 1 if getattr(flags, name) is None else getattr(flags, name), 1)
    for file, suffixes in ((flags.out, [".json"]), (flags.chart, [".png", ".svg"])):
        if file and not (file.suffix in suffixes and file.parent.is_dir()):
            raise InputError(f"{file} must end in {' or '.join(suffixes)}, and lie in a folder that exists.")
    if flags.chart and flags.only_ours:
        raise InputError("--chart draws our time as a share of the peer's. Leave --only-ours out.")
    return names


def _in_own_process(spec: Spec, threads: int | None) -> Any:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # On several GPUs the peer would take them all, and so many times the batch.
    environment["CUDA_VISIBLE_DEVICES"] = environment.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    environment["USE_HUB_KERNELS"] = "0"  # on a GPU, transformers would need the network to fetch kernels
    environment |= {} if threads is None else {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    with tempfile.TemporaryDirectory() as out:
        start = [sys.executable, "-c", "from frostline.benchmarks.worker import main; main()"]
        arguments = [*start, json.dumps(asdict(replace(spec, out=out, started=time.time())))]
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True, errors="replace")
        if done.returncode:
            last = "\n".join(done.stderr.strip().splitlines()[-6:])
            is_download = (spec.side, spec.inputs) == ("prepare", "real")
            hint = "\nWithout a network, pass --inputs generated." if is_download else ""
            raise InputError(f"The job {spec.name} ({spec.side}) failed:\n{last}{hint}")
        return json.loads(Path(out, "figures.json").read_text())
