"""The installed wheel, away from the checkout."""

import json
import os
import shlex
import zipfile

import pytest

from frostline.core import read_weights
from frostline.recipes.asr.demos import smoke

from clips import write
from commands import QUICK_START, ROOT, blocks, hypotheses, lines, results, run_python

GUIDE = ROOT / "docs/add-a-task.md"
#: Gives a script its commands in one process, which spares the imports.
IN_TURN = """
import json, runpy, sys
import frostline.core
assert "site" in frostline.core.__file__.split("/")
script = runpy.run_path("spotter.py")
sys.argv = ["spotter.py"]
sys.exit(any(script["run"](script["RECIPE"], words) for words in json.load(open("commands.json"))))
"""


@pytest.fixture
def installed(tmp_path):
    """Runs Python in an empty folder, with the wheel as the only Frostline."""
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"frostline"}
    run_python("-m", "pip", "install", "-q", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "WANDB_MODE": "disabled"}
    return lambda *arguments: run_python(*arguments, cwd=tmp_path, env=environment)


def test_the_command_trains(installed, tmp_path):
    done = installed("site/bin/frostline", "train", "asr", *QUICK_START, "+freeze=encoder", "hydra.run.dir=run")
    assert "frostline report run" in done.out
    assert results(tmp_path / "run")["steps"] == 18


def test_the_guides_own_task_has_every_job(installed, tmp_path):
    for split in ("train", "test"):
        rows = [
            {"audio_filepath": str(smoke.corpus() / row["audio_filepath"]), "duration": 0.2, "offset": 0.2 * place}
            | {"text": word}
            for row in lines(smoke.corpus() / f"{split}.jsonl")
            for place, word in enumerate(row["text"].split())
        ]
        write(tmp_path / f"digits/{split}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    write(tmp_path / "spotter.py", blocks(GUIDE, "py")[0])
    first, *others = (shlex.split(line)[1:] for line in blocks(GUIDE, "text")[0].splitlines())
    assert "spotter.py report base" in installed(*first).out
    write(tmp_path / "commands.json", json.dumps([words[1:] for words in others]))
    installed("-c", IN_TURN)
    assert results(tmp_path / "scored")["after"]["test"]["accuracy"] > 90
    assert hypotheses(tmp_path / "scored") == hypotheses(tmp_path / "mean")
    assert any("lora_A" in name for name in read_weights(tmp_path / "sweep/1"))
