"""Running the product's commands, and reading what they leave."""

import io
import json
import multiprocessing
import re
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
TRAIN = ROOT / "recipes/asr/train.py"
SMALL_CONFORMER = ["model.dim=32", "model.layers=2", "model.heads=2"]
#: A process that trains this starts in half the time, since it needs no transformers.
QUICK_START = ["model=conformer_small", *SMALL_CONFORMER, "data=smoke", "freeze.allow_random=true"]
# A fork server pays for the imports once, not in each process that a test starts.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "torch._dynamo",
        "transformers.models.whisper.modeling_whisper",
        "transformers.models.whisper.tokenization_whisper",
        "transformers.models.whisper.feature_extraction_whisper",
        "hydra",
        "wandb",
        "pytest",
        "frostline.recipes.common.jobs.train",
        "frostline.recipes.asr.whisper.model",
    ]
)


@dataclass
class Done:
    status: int
    out: str
    err: str

    def checked(self, status):
        assert self.status == status, self.out + self.err
        assert "Traceback" not in self.err
        assert "Warning:" not in self.err
        return self


def run_in_process(*arguments, status=0, command=None):
    from frostline.recipes.asr import train

    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), mock.patch.object(sys, "argv", [str(TRAIN)]):
        code = (command or train.command)([str(argument) for argument in arguments])
    return Done(code, out.getvalue(), err.getvalue()).checked(status)


def shorten_the_window(monkeypatch):
    """The smoke Whisper hears 10 s and not 30, which halves a job's time. Every setting is still the shipped one."""
    from frostline.recipes.asr.demos import smoke

    files = smoke.model_files()
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | {"max_source_positions": 500}).encode()
    monkeypatch.setattr(smoke, "model_files", lambda: dict(files))


def run_python(*arguments, status=0, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL, **options)
    return Done(done.returncode, done.stdout, done.stderr).checked(status)


def lines(file):
    return [json.loads(line) for line in Path(file).read_text("utf-8").splitlines()]


def results(run):
    return json.loads(Path(run, "results.json").read_text())


def saved_steps(run):
    return [int(path.name[5:]) for path in sorted(Path(run).glob("checkpoints/step-????????"))]


def checkpoint(run, step):
    return Path(run, "checkpoints", f"step-{step:08d}")


def blocks(page, language):
    """The page's fenced code in that language."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def hypotheses(run, split="test"):
    return {row["id"]: row["hypothesis"] for row in lines(f"{run}/predictions/{split}.jsonl")}
