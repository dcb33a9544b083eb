import http.server
import json
import os
import threading
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from commands import TRAIN, lines, results, run_python
from wandb_files import offline_runs

SMOKE, OFFLINE = "+experiment=asr/smoke", "wandb.mode=offline"


def test_a_sweep_without_credentials_gives_one_offline_run_per_job_in_one_group(tmp_path):
    done = run_python(TRAIN, "-m", SMOKE, "+freeze=none,encoder", "optim.lr=1e-3,1e-4", cwd=tmp_path)
    (sweep,) = tmp_path.glob("multirun/asr/*")
    runs = offline_runs(sweep)
    assert [(list(run.config["freeze"]["rules"]), run.config["optim"]["lr"]) for run in runs] == [
        (rules, lr) for rules in ([], ["encoder"]) for lr in (1e-3, 1e-4)
    ]
    assert len({run.id for run in runs}) == 4
    assert len({run.group for run in runs} - {""}) == 1
    assert done.err.count("wandb sync ") == 4
    for number, run in enumerate(runs):
        folder = sweep / str(number)
        assert run.exit_code == 0
        assert {k: v for k, v in run.config.items() if k != "_wandb"} == OmegaConf.load(folder / "config.yaml")
        assert [{k: v for k, v in row.items() if k[0] != "_"} for row in run.history] == lines(folder / "metrics.jsonl")
        assert {"lr/default", "trainable", "train/loss", "valid/wer"} <= set(run.history[-1])
        assert run.summary["after/test/wer"] == results(folder)["after"]["test"]["wer"]
        (table,) = run.files.glob("**/*.table.json")
        assert json.loads(table.read_text())["columns"] == ["split", "id", "reference", "hypothesis"]
    header, *rows, best, _ = done.out.rpartition("\n\n")[2].splitlines()
    scores = [results(sweep / row.split()[0])["after"]["valid"]["wer"] for row in rows]
    assert header.split()[:3] == ["job", "freeze", "optim.lr"]
    assert (len(scores), scores) == (4, sorted(scores))
    assert best.endswith(f"{sweep.name}/{rows[0].split()[0]}/checkpoints/step-00000030")


def test_a_seed_sweep_has_a_config_per_run(smoke):
    smoke("trainer.max_steps=1", "-m", "seed=1,2,3", OFFLINE)
    runs = offline_runs("multirun")
    assert [run.config["seed"] for run in runs] == [1, 2, 3]
    assert len({run.history[0]["train/loss"] for run in runs}) == 3


@pytest.mark.parametrize("jobs", ["freeze.patterns=[encodr],[encoder]", "optim.lr=1e30,1e-3"])
def test_a_failed_job_does_not_stop_the_sweep(smoke, jobs):
    done = smoke("-m", jobs, "trainer.max_steps=5", OFFLINE, "hydra.sweep.dir=sweep", status=1)
    assert [run.exit_code for run in offline_runs("sweep")] == [1, 0]
    assert results("sweep/1")["steps"] == 5
    assert "failed: " in done.out


def test_steps_logged_again_after_a_resume_reach_wandb(smoke, train):
    smoke("trainer.epochs=2", "trainer.save_every=5", OFFLINE, "hydra.run.dir=run")
    Path("run/checkpoints/step-00000012").rename("lost")
    train("resume=run")
    first, second = sorted(offline_runs("run"), key=lambda run: run.history[0]["step"])
    assert first.id == second.id
    assert [row["step"] for row in second.history] == [11, 12]
    assert "step" in second.axes
    assert [row["step"] for row in lines("run/metrics.jsonl")] == list(range(1, 13))


def test_a_server_that_rejects_the_key_does_not_stop_training(tmp_path):
    class Rejecting(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)
            self.send_error(401)

        def log_message(self, *arguments):
            pass

    requests = []
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Rejecting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        account = {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", "WANDB_API_KEY": "a" * 40}
        done = run_python(
            TRAIN, SMOKE, "trainer.max_steps=2", "hydra.run.dir=run", cwd=tmp_path, env=os.environ | account
        )
        server.shutdown()
    assert requests
    assert "so it runs offline" in done.err
    assert [len(run.history) for run in offline_runs(tmp_path)] == [2]


def test_a_failure_while_logging_does_not_stop_training(smoke, monkeypatch):
    import wandb

    def broken(*arguments):
        raise RuntimeError("the service has died")

    monkeypatch.setattr(wandb.Run, "log", broken)
    assert smoke("trainer.max_steps=3", OFFLINE, "hydra.run.dir=run").err.count("W&B failed") == 1
    assert results("run")["steps"] == 3
