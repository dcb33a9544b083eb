"""Time Frostline against the usual tools: python tools/benchmark.py [JOB...] --out benchmark.json"""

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

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.errors import InputError, require_choice, require_int
from frostline.core.training.options import PRECISIONS
from frostline.tools.benchmarking import results
from frostline.tools.benchmarking.jobs import JOBS, Spec
from frostline.tools.flags import run_tool

log = logging.getLogger("frostline.benchmark")


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Run each job with Frostline and with its peer, in turns and in separate processes."
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {' '.join(JOBS)}; default: all that can run")
    parser.add_argument("--growth", action="store_true", help="instead, time our own calls at two sizes")
    parser.add_argument("--an4", type=Path, metavar="FOLDER", help="with AN4's train.jsonl, valid.jsonl and test.jsonl")
    parser.add_argument("--repeats", type=int, metavar="N", help="default: 3 for training, which takes hours on a CPU")
    parser.add_argument(
        "--inputs",
        choices=["real", "generated", "smoke"],
        default="real",
        help="generated has the real sizes and needs no network; smoke only shows that all runs",
    )
    parser.add_argument("--threads", type=int, metavar="N", help="for both sides; default: torch's")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--precision", choices=PRECISIONS, default="auto")
    parser.add_argument("--out", type=Path, metavar="FILE.json", help="every figure of every run")
    parser.add_argument("--chart", type=Path, metavar="FILE.png")
    return run_tool(_benchmark, parser.parse_args(argv))


def _benchmark(flags: argparse.Namespace) -> None:
    if flags.growth:
        from frostline.tools.benchmarking.growth import summary

        print(summary())
        return
    lacks_an4 = flags.inputs == "real" and not (flags.an4 and (flags.an4 / "train.jsonl").is_file())
    of_an4 = [name for name, job in JOBS.items() if job.corpus == "an4"]
    if lacks_an4 and (flags.an4 or set(of_an4) & set(flags.jobs)):
        raise InputError("The jobs on AN4 need --an4, a folder with train.jsonl, valid.jsonl and test.jsonl.")
    jobs = flags.jobs or [job for job in JOBS if job not in of_an4 or not lacks_an4]
    for job in jobs:
        require_choice("JOB", job, JOBS)
    for name in ("repeats", "threads"):
        require_int(f"--{name}", 1 if getattr(flags, name) is None else getattr(flags, name), 1)
    for file, suffixes in ((flags.out, [".json"]), (flags.chart, [".png", ".svg"])):
        if file and not (file.suffix in suffixes and file.parent.is_dir()):
            raise InputError(f"{file} must end in {' or '.join(suffixes)}, and lie in a folder that exists.")
    if any(JOBS[job].epochs for job in jobs) and not find_spec("accelerate"):
        raise InputError("The training peer needs another package: pip install accelerate")
    if any(JOBS[job].has_adapters for job in jobs) and not find_spec("peft"):
        raise InputError("The peer of the LoRA jobs needs another package: pip install peft")
    figures: dict[str, dict[str, list[Any]]] = {}
    with tempfile.TemporaryDirectory() as shared:
        for job in jobs:
            spec = Spec(
                job,
                "prepare",
                flags.inputs,
                shared,
                "",
                flags.device,
                flags.precision,
                an4=os.path.abspath(flags.an4 or ""),
            )
            setting = _in_own_process(spec, flags.threads)
            figures[job] = {"ours": [], "peer": []}
            for repeat in range(flags.repeats or JOBS[job].repeats):
                for side, runs in figures[job].items():
                    runs.append(_in_own_process(replace(spec, side=side, repeat=repeat), flags.threads))
                    log.info("%s, %s: %.4g s", job, side, runs[-1]["seconds"])
            if flags.out:
                ratios = {name: results.ratio(sides) for name, sides in figures.items()}
                flags.out.write_text(
                    json.dumps(setting | {"inputs": flags.inputs, "ratios": ratios, "jobs": figures}, indent=2)
                )
    print(f"{setting['device']}, {setting['threads']} threads, {setting['precision']}, {flags.inputs} inputs\n")
    print(results.summary(figures, has_scores=flags.inputs == "real"))
    if flags.chart:
        results.draw(figures, flags.chart)


def _in_own_process(spec: Spec, threads: int | None) -> Any:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment |= {} if threads is None else {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    with tempfile.TemporaryDirectory() as out:
        start = [sys.executable, "-c", "from frostline.tools.benchmarking.worker import main; main()"]
        arguments = [*start, json.dumps(asdict(replace(spec, out=out, started=time.time())))]
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True, errors="replace")
        if done.returncode:
            last = "\n".join(done.stderr.strip().splitlines()[-6:])
            hint = (
                "\nWithout a network, pass --inputs generated."
                if (spec.side, spec.inputs) == ("prepare", "real")
                else ""
            )
            raise InputError(f"The job {spec.job} ({spec.side}) failed:\n{last}{hint}")
        return json.loads(Path(out, "figures.json").read_text())


if __name__ == "__main__":
    sys.exit(command())
