import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from frostline.core import RunningAverage, read_weights
from frostline.core.storage.stored import Checkpoint
from frostline.recipes.asr.demos import smoke as smoke_data
from frostline.recipes.asr.scoring import ErrorRates
from frostline.recipes.asr.whisper.model import WhisperModel

from commands import checkpoint, lines, results, saved_steps
from toy import assert_same

pytestmark = pytest.mark.usefixtures("short_window")

EVERY_STEP = ["trainer.max_steps=8", "trainer.save_every=1"]


def mean_of(*sources, shares=None):
    tensors, shares = [read_weights(source) for source in sources], shares or [1 / len(sources)] * len(sources)
    return {
        name: sum(t[name].double() * s for t, s in zip(tensors, shares, strict=True)).float() for name in tensors[0]
    }


def of_steps(run, steps):
    return mean_of(*(checkpoint(run, step) for step in steps))


@pytest.fixture
def scripted(monkeypatch):
    """Makes the next evaluations give these scores, and all later ones 50."""

    def script(*values):
        pending = iter(values)
        monkeypatch.setattr(ErrorRates, "scores", lambda self, totals: {"wer": next(pending, 50)})

    return script


def test_default_retention_serves_every_way_with_k_5(smoke, average, scripted):
    scripted(*(score for live in (1, 9, 2, 3, 9, 4, 5, 9, 9, 9, 9, 9) for score in (live, 99)))
    smoke("trainer.max_steps=12", "trainer.save_every=1", "average=cumulative", "+freeze=gradual", "hydra.run.dir=run")
    for way, steps in [("last", range(8, 13)), ("best", [1, 3, 4, 6, 7]), ("interval", range(8, 13))]:
        average("run=run", f"merge={way}", "merge.k=5", f"hydra.run.dir={way}")
        torch.testing.assert_close(read_weights(way), of_steps("run", steps))
    recorded = json.loads(Path("best/averaged/meta.json").read_text())["inputs"]
    assert [Path(source["path"]).name[-2:] for source in recorded] == ["01", "03", "04", "06", "07"]


def test_an_interval_covers_steps_that_were_never_saved(smoke, average):
    settings = ["+freeze=encoder", "freeze.until=5", "trainer.max_steps=8"]
    smoke(*settings, "trainer.save_every=1", "trainer.keep_last=8", "hydra.run.dir=all")
    smoke(*settings, "trainer.save_every=4", "average=cumulative", "hydra.run.dir=run")
    for name, keys, steps in [("a", ["merge.k=1"], range(5, 9)), ("b", ["merge.first=0", "merge.last=4"], range(1, 5))]:
        average("run=run", "merge=interval", *keys, f"hydra.run.dir={name}")
        torch.testing.assert_close(read_weights(name), of_steps("all", steps))
    assert "average=cumulative" in average("run=all", "merge=interval", status=1).err


@pytest.mark.parametrize(("way", "k", "most"), [("last", 5, 1), ("last", 3, 1), ("best", 3, 2)])
def test_an_impossible_average_is_refused_with_what_exists(smoke, train, average, scripted, way, k, most):
    scripted(1, 9, 9, 2, 3, 9, 9, 9)
    smoke(*EVERY_STEP, "trainer.keep_last=1", "trainer.keep_best=2", "trainer.stop_at=4", "hydra.run.dir=run")
    train("resume=run")
    assert saved_steps("run") == [1, 4, 8]
    message = average("run=run", f"merge={way}", f"merge.k={k}", status=1).err
    assert "step-00000001, step-00000004, step-00000008" in message
    assert f"at most {most}" in message


@pytest.mark.parametrize(("errors", "winner"), [(1, "averaged"), (3, "checkpoints/step-00000004")])
def test_the_average_is_the_runs_result_unless_valid_shows_it_to_be_worse(
    smoke, train, average, monkeypatch, errors, winner
):
    applied, predict = RunningAverage.applied, WhisperModel.predict
    left = [0]

    @contextmanager
    def with_errors(self):
        with applied(self):
            left[0] = errors
            yield
        left[0] = 0

    def right_but_for_those(self, batch):
        left[0] -= len(batch.examples)
        wrong = left[0] + len(batch.examples)
        return ["" if place < wrong else example.text for place, example in enumerate(batch.examples)]

    monkeypatch.setattr(RunningAverage, "applied", with_errors)
    monkeypatch.setattr(WhisperModel, "predict", right_but_for_those)
    smoke("schedule=constant", "+freeze=encoder", "trainer.max_steps=4", "hydra.run.dir=run")
    monkeypatch.setattr(WhisperModel, "predict", predict)
    found = results("run")
    live, averaged = (found["candidates"][kind]["valid"]["wer"] for kind in ("live", "averaged"))
    assert live == 0 < averaged == lines("run/metrics.jsonl")[-1]["valid_averaged/wer"]
    assert (found["checkpoint"], found["after"]["valid"]["wer"]) == (winner, averaged if winner == "averaged" else 0)
    assert_same(read_weights("run"), read_weights(Path("run", winner)))
    assert len({file.stat().st_ino for file in Path("run").rglob("frozen.safetensors")}) == 1
    average("run=run", "merge.k=1", "hydra.run.dir=one")
    assert_same(read_weights("one"), read_weights(checkpoint("run", 4)))
    for source in ("one", "one/averaged", *(["run/averaged"] if winner == "averaged" else [])):
        assert "init=" in train(f"resume={source}", status=1).err
    smoke("init=one", "trainer.max_steps=1")
    smoke("init=run", "trainer.max_steps=1", "hydra.run.dir=child")
    train("resume=run", "trainer.max_steps=5")
    assert not Path("run/averaged").exists() or Checkpoint.open(Path("run/averaged")).step == 5
    assert Path("run", json.loads(Path("run/results-step-00000004.json").read_text())["checkpoint"]).is_dir()
    average("run=child", "merge=wise")


def test_a_soup_keeps_only_what_does_not_hurt(smoke, average, scripted):
    smoke("-m", "optim.lr=1e-3,2e-3,3e-3,4e-3", "trainer.max_steps=2", "hydra.sweep.dir=sweep")
    scripted(30, 10, 20, 40, 11, 9, 9)
    average("run=sweep", "merge=soup", "hydra.run.dir=soup")
    torch.testing.assert_close(read_weights("soup"), mean_of("sweep/1", "sweep/0", "sweep/3"))


def test_a_soup_refuses_different_starting_models(smoke, average):
    smoke("-m", "seed=1,2", "trainer.max_steps=1", "hydra.sweep.dir=scratch")
    assert "different starting models" in average("run=scratch", "merge=soup", status=1).err
    smoke("-m", "seed=1,2", "init=scratch/0", "trainer.max_steps=1", "hydra.sweep.dir=tuned")
    average("run=[tuned,scratch/0]", "merge=soup")
    assert "different starting models" in average("run=[tuned,scratch/1]", "merge=soup", status=1).err


def test_wise_blends_the_result_with_the_start(smoke, average):
    smoke("trainer.max_steps=1", "hydra.run.dir=base")
    assert "random" in average("run=base", "merge=wise", status=1).err
    torch.save(read_weights("base"), "stock.pt")
    for start, name in [("base", "run"), ("stock.pt", "file")]:
        smoke(f"init={start}", "trainer.max_steps=3", f"hydra.run.dir=from_{name}")
        average(f"run=from_{name}", "merge=wise", "merge.alpha=0.75", f"hydra.run.dir={name}")
        torch.testing.assert_close(read_weights(name), mean_of(start, f"from_{name}", shares=[0.25, 0.75]))
    torch.save(read_weights("file"), "stock.pt")
    assert "no longer holds" in average("run=from_file", "merge=wise", status=1).err
    shutil.rmtree("base")
    assert "is gone" in average("run=from_run", "merge=wise", status=1).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("merge=last", "run=RUN"),
        ("run=absent", "does not exist"),
        ("run=run merge=lats", "Did you mean 'last'"),
        ("run=run merge.k=0", "merge.k must be"),
        ("run=run merge.alpha=0.3", "no effect on merge=last"),
        ("run=run merge=soup", "several runs"),
        ("run=run optim.lr=1", "nothing is trained"),
        ("run=run/checkpoints/step-00000001", "not a run folder"),
    ],
)
def test_bad_input(smoke, average, arguments, message):
    smoke("trainer.max_steps=1", "hydra.run.dir=run")
    assert message in average(*arguments.split(), status=1).err
    assert not list(Path().glob("outputs/*/*"))


def test_scores_from_other_data_are_never_compared(smoke, train, average, scripted):
    shutil.copytree(smoke_data.corpus(), "data")
    scripted(1, 2, 9, 8, 7)
    smoke("trainer.max_steps=4", "trainer.save_every=1", "trainer.stop_at=2", "hydra.run.dir=run")
    train("resume=run", "data.valid=data/test.jsonl")
    assert "steps 4\n" in average("run=run", "merge=best", "merge.k=1", "hydra.run.dir=a").out
    Path("data/test.jsonl").write_text(Path("data/test.jsonl").read_text().replace('"text": "', '"text": "la '))
    average("run=run", "merge.k=1", "hydra.run.dir=b")
    assert [results(name)["plain"]["valid"]["wer"] for name in "ab"] == [7, 50]


def merges_in(sweep):
    found = [results(job)["merge"] for job in sorted(Path(sweep).glob("[0-9]*"), key=lambda job: int(job.name))]
    return [(merge["name"], merge["alpha" if merge["name"] == "wise" else "k"]) for merge in found]


def test_the_averaging_sweep_tries_each_merge_that_the_run_allows_once(smoke, train, average, scripted):
    sweep = "+experiment=average/sweep"
    smoke("trainer.max_steps=1", "hydra.run.dir=base")
    assert "nothing to average" in average("run=base", sweep, status=1).err
    assert "does not exist" in average("run=absent", sweep, status=1).err
    assert "chooses the merges" in average("run=base", sweep, "merge.k=2", status=1).err
    assert "average.py" in train(sweep, status=1).err
    assert not Path("multirun").exists()

    smoke("init=base", "trainer.max_steps=1", "hydra.run.dir=tuned")
    scripted(1, 9, 2)  # so the best two are not the last two, while the best three are the last three
    smoke("trainer.max_steps=3", "trainer.save_every=1", "hydra.run.dir=run")
    average("run=run", sweep, "hydra.sweep.dir=a")
    assert merges_in("a") == [("last", 2), ("last", 3), ("best", 2)]
    torch.testing.assert_close(read_weights("a/2"), of_steps("run", [1, 3]))
    average("run=tuned", sweep, "hydra.sweep.dir=b")
    assert merges_in("b") == [("wise", 0.5), ("wise", 0.75)]
    assert (results("b/0")["before"], results("b/0")["plain"]) == tuple(map(results("tuned").get, ["before", "after"]))

    smoke("trainer.max_steps=3", "trainer.stop_at=2", "average=cumulative", "hydra.run.dir=stopped")
    average("run=stopped", sweep, "hydra.sweep.dir=c")
    assert merges_in("c") == [("interval", 1)]


def test_a_soup_refuses_runs_that_are_run_differently(smoke, average):
    smoke("-m", "model.window=merged,full", "trainer.max_steps=1", "hydra.sweep.dir=sweep")
    assert "differ in model.window" in average("run=sweep", "merge=soup", status=1).err
