"""Several nodes and Hydra's launchers, as far as one machine can show them."""

import math
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from frostline.core import read_weights
from frostline.recipes.common import entry

from commands import QUICK_START, TRAIN, lines, results, run_python
from toy import assert_same

SMOKE = [*QUICK_START, "+freeze=encoder", "trainer.device=cpu"]


def started(stack, *arguments):
    command = [sys.executable, *map(str, arguments)]
    process = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    )
    stack.callback(process.terminate)
    return process


def test_two_nodes_give_the_weights_of_one_process(train):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = [*SMOKE, "optim=sgd", "trainer.epochs=2"]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with ExitStack() as stack:
        nodes = [started(stack, *torchrun, f"--node-rank={n}", TRAIN, *settings, "trainer.stop_at=4") for n in (0, 1)]
        outputs = [node.communicate(timeout=200)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs
    assert "--nnodes=2" in outputs[0].partition("Next: ")[2]
    (run,) = Path("outputs/asr").iterdir()
    train(f"resume={run}", "trainer.accumulate=2")
    train(*settings, "trainer.accumulate=2", "hydra.run.dir=one")
    torch.testing.assert_close(read_weights(run), read_weights("one"))


def test_joblib_jobs_share_a_cold_cache(train):
    settings = [*SMOKE, "trainer.epochs=2"]
    out = run_python(
        TRAIN, "launcher=joblib", *settings, "optim.lr=1e-2,1e-3", "cache.dir=cache", "hydra.sweep.dir=sweep"
    ).out
    assert len(re.findall(r"finished$", out, re.MULTILINE)) == 2
    train(*settings, "optim.lr=1e-3", "hydra.run.dir=alone")
    assert_same(read_weights("sweep/1"), read_weights("alone"))


def test_a_job_near_its_time_limit_saves_is_requeued_and_resumes(train):
    settings = [*SMOKE, "trainer.max_steps=50", "trainer.save_every=999"]
    with ExitStack() as stack:
        sweep = started(stack, TRAIN, "launcher=submitit_local", *settings, "hydra.sweep.dir=sweep")
        deadline, metrics = time.monotonic() + 120, Path("sweep/0/metrics.jsonl")
        while not (metrics.exists() and metrics.stat().st_size):
            assert sweep.poll() is None, sweep.communicate()[0]
            assert time.monotonic() < deadline
            time.sleep(0.005)
        (job,) = (
            p for p in psutil.Process(sweep.pid).children(recursive=True) if "submitit.core._submit" in p.cmdline()
        )
        job.send_signal(signal.SIGUSR2)  # as Slurm does before the time limit
        out = sweep.communicate(timeout=200)[0]
    assert sweep.returncode == 0, out
    logs = "".join(file.read_text() for file in Path("sweep/.submitit").rglob("*_log.*"))
    assert all(text in logs for text in ("Stopped by SIGUSR2", "Steps: 50 of AdamW", "step 50/50"))
    train(*settings, "hydra.run.dir=whole")
    assert_same(read_weights("sweep/0"), read_weights("whole"))
    assert (results("sweep/0")["steps"], len(lines("sweep/0/metrics.jsonl"))) == (50, 50)


@pytest.mark.parametrize(("direction", "wanted"), [("minimize", math.inf), ("maximize", -math.inf)])
def test_a_trial_that_fails_gives_an_optimising_sweeper_its_worst_value(train, monkeypatch, direction, wanted):
    values, run, get = [], entry._run, HydraConfig.get
    monkeypatch.setattr(entry, "_run", lambda *given: values.append(run(*given)))
    sweeper = {"sweeper": {"direction": direction}}
    monkeypatch.setattr(HydraConfig, "get", lambda: OmegaConf.create(OmegaConf.to_container(get()) | sweeper))
    train("-m", *SMOKE, "optim.lr=-1", "hydra.sweep.dir=sweep", status=1)
    assert values == [wanted]
