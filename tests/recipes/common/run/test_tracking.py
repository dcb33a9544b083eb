import gzip
import http.server
import json
import os
import sys
import threading
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from commands import TRAIN, lines, results
from forked import run_forked
from wandb_files import offline_runs

SMOKE, OFFLINE = "+experiment=asr/smoke", "wandb.mode=offline"


def test_a_sweep_without_credentials_gives_one_offline_run_per_job_in_one_group(tmp_path):
    done = run_forked(TRAIN, "-m", SMOKE, "+freeze=none,encoder", "optim.lr=1e-3,1e-4", cwd=tmp_path)
    (sweep,) = tmp_path.glob("multirun/asr/*")
    *runs, ranking = offline_runs(sweep)
    assert [(list(run.config["freeze"]["rules"]), run.config["optim"]["lr"]) for run in runs] == [
        (rules, lr) for rules in ([], ["encoder"]) for lr in (1e-3, 1e-4)
    ]
    assert len({run.id for run in runs}) == 4
    assert len({run.group for run in [*runs, ranking]} - {""}) == 1
    assert done.err.count("wandb sync ") == 5
    for number, run in enumerate(runs):
        folder = sweep / str(number)
        assert run.exit_code == 0
        assert {k: v for k, v in run.config.items() if k != "_wandb"} == OmegaConf.load(folder / "config.yaml")
        assert [{k: v for k, v in row.items() if k[0] != "_"} for row in run.history] == lines(folder / "metrics.jsonl")
        assert {"lr/default", "trainable", "train/loss", "valid/wer"} <= set(run.history[-1])
        assert run.summary["after/test/wer"] == results(folder)["after"]["test"]["wer"]
    header, *rest, best, _ = done.out.rpartition("\n\n")[2].splitlines()
    rows = rest[:4]
    scores = [results(sweep / row.split()[0])["after"]["valid"]["wer"] for row in rows]
    assert header.split()[:3] == ["job", "freeze", "optim.lr"]
    assert (len(scores), scores) == (4, sorted(scores))
    (file,) = ranking.files.glob("**/*.table.json")
    table = json.loads(file.read_text())
    uploaded = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [(row["job"], row["valid WER"]) for row in uploaded] == [
        (r.split()[0], s) for r, s in zip(rows, scores, strict=True)
    ]
    winner = sweep / rows[0].split()[0]
    assert best.endswith(f"{sweep.name}/{winner.name}/{results(winner)['checkpoint']}")


def test_no_example_reaches_wandb_unless_samples_are_asked_for(script):
    def uploaded(folder):
        (run,) = offline_runs(folder)
        return b"".join(file.read_bytes() for file in [*run.files.parent.glob("*.wandb"), *run.files.rglob("*.*")])

    script("translation/train", "+experiment=translation/smoke", "trainer.max_steps=1", OFFLINE, "hydra.run.dir=run")
    script("translation/evaluate", "run=run", "hydra.run.dir=scored")
    script("translation/average", "run=run", "merge.k=1", "hydra.run.dir=mean")
    script("translation/evaluate", "run=run", "wandb.samples=5", "hydra.run.dir=asked")
    first = lines("run/predictions/test.jsonl")[0]
    for private in (first["source"], first["id"]):
        found = [private.encode() in uploaded(folder) for folder in ("run", "scored", "mean", "asked")]
        assert found == [False, False, False, True]
    assert sys.executable.encode() not in uploaded("run")
    (table,) = offline_runs("asked")[0].files.glob("**/*.table.json")
    assert [row[0] for row in json.loads(table.read_text())["data"]] == ["valid"] * 5 + ["test"] * 5
    assert "wandb.samples" in script("translation/evaluate", "run=run", "wandb.samples=-1", status=1).err


def test_a_seed_sweep_has_a_config_per_run(smoke):
    smoke("trainer.max_steps=1", "-m", "seed=1,2,3", OFFLINE)
    runs = offline_runs("multirun")[:-1]
    assert [run.config["seed"] for run in runs] == [1, 2, 3]
    assert len({run.history[0]["train/loss"] for run in runs}) == 3


@pytest.mark.parametrize("jobs", ["freeze.patterns=[encodr],[encoder]", "optim.lr=1e30,1e-3"])
def test_a_failed_job_does_not_stop_the_sweep(smoke, jobs):
    done = smoke("-m", jobs, "trainer.max_steps=5", OFFLINE, "hydra.sweep.dir=sweep", status=1)
    assert [run.exit_code for run in offline_runs("sweep")] == [1, 0, 0]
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


class Server(http.server.BaseHTTPRequestHandler):
    """Just enough of W&B's API for a run to start, stream its rows and finish."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body)
        self.server.requests.append((self.path, request))
        variables, project = (
            request.get("variables") or {},
            {"id": "1", "name": "p", "entity": {"id": "1", "name": "e"}},
        )
        files = [{"name": name, "uploadUrl": self.server.address} for name in variables.get("files") or []]
        data = {
            "viewer": {"id": "1", "entity": "e", "username": "e", "teams": {"edges": []}},
            "model": project | {"bucket": None},
            "upsertBucket": {"bucket": {"id": "1", "name": variables.get("name"), "project": project}},
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files},
        }
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def do_PUT(self):
        self.rfile.read(int(self.headers["content-length"] or 0))
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def online(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.requests, server.status, server.address = [], 200, f"http://127.0.0.1:{server.server_port}"
        environment = os.environ | {"WANDB_BASE_URL": server.address, "WANDB_API_KEY": "a" * 40}
        environment.pop("WANDB_SERVICE", None)
        server.environment = environment
        server.train = lambda *arguments: run_forked(TRAIN, *arguments, cwd=tmp_path, env=environment)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_with_credentials_a_resume_streams_into_the_same_run(online):
    online.train(SMOKE, "trainer.stop_at=2", "hydra.run.dir=run")
    assert "wandb sync" not in online.train("resume=run", "trainer.stop_at=4").err
    streams = [
        (path, request["files"]) for path, request in online.requests if "file_stream" in path and "files" in request
    ]
    rows = [json.loads(row) for _, files in streams for row in files.get("wandb-history.jsonl", {}).get("content", [])]
    assert ([row["step"] for row in rows], len({path for path, _ in streams})) == ([1, 2, 3, 4], 1)


@pytest.mark.parametrize("shared_service", [False, True])
def test_a_server_that_rejects_the_key_does_not_stop_training(online, tmp_path, shared_service):
    if shared_service:
        import wandb

        wandb.setup(wandb.Settings(mode="offline")).ensure_service()
        online.environment["WANDB_SERVICE"] = os.environ["WANDB_SERVICE"]
    online.status = 401
    assert "so it runs offline" in online.train(SMOKE, "trainer.max_steps=2").err
    assert [len(run.history) for run in offline_runs(tmp_path)] == [2]


def test_a_failure_while_logging_does_not_stop_training(smoke, monkeypatch):
    import wandb

    def broken(*arguments):
        raise RuntimeError("the service has died")

    monkeypatch.setattr(wandb.Run, "log", broken)
    assert smoke("trainer.max_steps=3", OFFLINE, "hydra.run.dir=run").err.count("W&B failed") == 1
    assert results("run")["steps"] == 3
