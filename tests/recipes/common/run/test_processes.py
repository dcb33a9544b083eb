"""Signals, kills and torchrun, against the real command in processes of its own."""

import os
import random
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from frostline.core import read_weights

from commands import FORKS, QUICK_START, TRAIN, lines, results, run_in_process, run_python, saved_steps
from toy import assert_same
from wandb_files import offline_runs

SMOKE = "+experiment=asr/smoke"


def logged_steps(run):
    file = Path(run, "metrics.jsonl")
    return file.read_bytes().count(b"\n") if file.exists() else 0


def wait_for(condition, alive):
    deadline = time.monotonic() + 120
    while not condition():
        assert alive(), "the run ended too early"
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_eight_kills_end_in_the_weights_of_the_unbroken_run(train, tmp_path):
    settings = [
        SMOKE,
        "+freeze=gradual",
        "trainer.max_steps=56",
        "data.batch_size=2",
        "trainer.keep_last=2",
        "average=ema",
        "wandb.mode=disabled",
    ]
    settings += ["trainer.save_every=1", "trainer.validate_every=20"]
    command = [*settings, "resume=auto", f"hydra.run.dir={tmp_path / 'run'}"]
    rng = random.Random(0)
    for _ in range(8):
        target = logged_steps("run") + rng.randint(0, 6)
        process = FORKS.Process(target=run_in_process, args=command)
        process.start()
        wait_for(lambda target=target: logged_steps("run") >= target, process.is_alive)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert saved_steps("run")[-1] > 5
    train(*command)
    train(*settings, "hydra.run.dir=whole")
    assert_same(read_weights("run"), read_weights("whole"))
    assert lines("run/metrics.jsonl") == lines("whole/metrics.jsonl")
    assert not list(Path("run/checkpoints").glob(".*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_prints_a_command_that_resumes(train, number):
    command = [
        sys.executable,
        TRAIN,
        *QUICK_START,
        "trainer.max_steps=9999",
        "wandb.mode=offline",
        "hydra.run.dir=my run",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            wait_for(lambda: logged_steps("my run") > 1, lambda: process.poll() is None)
            os.killpg(process.pid, number)  # as a terminal or a scheduler does
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in err) == (128 + number, False), err
    step = logged_steps("my run")
    assert saved_steps("my run")[-1] == step
    train(*shlex.split(out.partition("Next: ")[2])[2:], f"trainer.stop_at={step + 1}")
    assert saved_steps("my run")[-1] == step + 1
    assert len({run.id for run in offline_runs("my run")}) == 1


def test_torchrun_gives_one_folder_one_wandb_run_and_the_weights_of_one_process(train):
    settings = [
        SMOKE,
        "+freeze=gradual",
        "optim=sgd",
        "trainer.epochs=2",
        "data.batch_size=5",
        "trainer.device=cpu",
    ]
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = run_python(*torchrun, TRAIN, *settings, "wandb.mode=offline")
    (run,) = Path("outputs/asr").iterdir()
    assert (len(offline_runs(run)), done.out.count("Next: ")) == (1, 1)
    train(*settings, "trainer.accumulate=2", "hydra.run.dir=one")
    torch.testing.assert_close(read_weights(run), read_weights("one"))
    assert lines(run / "predictions/test.jsonl") == lines("one/predictions/test.jsonl")
    assert results(run)["after"] == results("one")["after"]
