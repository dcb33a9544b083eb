"""A sweep's decision: its winner, its ties, its seeds, and the model that it stands for."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import yaml

from frostline.core import InputError, read_weights
from frostline.recipes.api import Accuracy, Corpus, Metric, Model, Recipe
from frostline.recipes.asr.whisper.model import WhisperModel
from frostline.recipes.common.run.ranking import Ranking, winner_of
from frostline.recipes.common.run.runs import read_jobs, read_run
from frostline.tools import cli

from clips import write
from commands import results
from toy import assert_same

pytestmark = pytest.mark.usefixtures("short_window")


@pytest.fixture
def job(train):
    """Writes a job of the folder "sweep" that gets the examples in ``wrong`` wrong."""

    def write_job(name, wrong, examples=range(100), own=None, **keys):
        rows = [{"id": str(n), "reference": "a", "hypothesis": "b" if n in wrong else "a"} for n in examples]
        found = {"metric": "accuracy", "higher_is_better": True, "before": None, "checkpoint": "averaged"}
        found["after"] = {"valid": Accuracy().scores(Accuracy().totals(rows))}
        write("sweep/multirun.yaml", "")
        write(f"sweep/{name}/predictions/valid.jsonl", "\n".join(map(json.dumps, rows)))
        write(f"sweep/{name}/results.json", json.dumps(found | (own or {})))
        config = {"config_version": 2, "model": {}, "data": {}, "trainer": {}, "seed": 0, **keys}
        write(f"sweep/{name}/config.yaml", yaml.safe_dump(config))

    return write_job


def decision():
    ranking = Ranking(read_jobs(Path("sweep")), Accuracy())
    return ranking.winner.name, [run.name for run in ranking.tied]


def test_a_tie_is_decided_by_the_paired_examples_and_not_by_the_gap(job):
    job("0", range(28))  # 8 more, and no fewer
    job("1", range(20))
    job("2", range(50, 78))  # as many, but other ones
    job("3", range(20))
    assert decision() == ("1", ["3", "2"])


def test_seeds_are_pooled_so_a_lucky_one_does_not_win(job):
    for seed, counts in enumerate([(5, 12, 60), (40, 10, 62), (30, 14, 64)]):
        for lr, count in zip("abc", counts, strict=True):
            job(f"{seed}/{lr}", range(count), seed=seed, init=f"base/{seed}", optim={"lr": lr})
    assert decision() == ("1/b", ["0/b", "2/b", "0/a", "2/a", "1/a"])
    assert winner_of(Path("sweep")) == Path("sweep/1/b")
    columns = Ranking(read_jobs(Path("sweep"))).columns(["valid"])
    assert (columns["valid mean"], columns["seeds"]) == ([88] * 3 + [75] * 3 + [38] * 3, [3] * 9)


def test_a_sweep_without_comparable_results_has_no_winner(job, script):
    write("sweep/multirun.yaml", "")
    with pytest.raises(InputError, match="no run has finished"):
        winner_of(Path("sweep"))
    job("0", [], own={"scored_on": {"valid": "greedy+audio"}})
    job("1", [1], own={"scored_on": {"valid": "beams+audio"}})
    write("sweep/inner/multirun.yaml", "")
    job("inner/0", [], range(3))
    assert winner_of(Path("sweep")).name == "0"
    for change in [{"examples": range(1, 101)}, {"own": {"scored_on": {"valid": "greedy+other"}}}]:
        job("2", [], **change)
        assert "different examples" in script("export", "sweep", "--out", "model", status=1).err
    assert "no winner" in Path(script("report", "sweep").out.strip()).read_text()


def test_an_earlier_averages_before_is_not_taken_for_the_starting_models(job):
    job("0", [], own={"merge": {"name": "last", "inputs": []}, "before": {"valid": {"accuracy": 90}}})
    assert read_run("0", Path("sweep/0")).before.score("valid") is None


def test_a_sweep_stands_for_its_winner(smoke, script, average, monkeypatch):
    def predict(model, batch):
        return [example.text if model.config.optim["lr"] == 2e-3 else "no" for example in batch.examples]

    monkeypatch.setattr(WhisperModel, "predict", predict)
    smoke("-m", "optim.lr=1e-3,2e-3,-1", "trainer.max_steps=1", "hydra.sweep.dir=sweep", status=1)
    script("export", "sweep", "--out", "model", "--format", "frostline", "--clips", "0")
    assert_same(read_weights("model"), read_weights("sweep/1"))
    script("asr/evaluate", "run=sweep", "hydra.run.dir=scored")
    assert results("scored")["after"]["valid"]["wer"] == 0
    average("run=sweep", "merge.k=1", "hydra.run.dir=mean")
    assert_same(read_weights("mean"), read_weights("sweep/1"))
    for step in (1, 2):  # a requeued job repeats its command
        smoke("init=sweep", f"trainer.stop_at={step}", "resume=auto", "hydra.run.dir=child")
    assert yaml.safe_load(Path("child/config.yaml").read_text())["init"] == str(Path("sweep/1").absolute())


@pytest.mark.parametrize(("errors", "winner"), [(2, "run"), (1, "sweep/1"), (0, "sweep/1")])
def test_an_average_must_match_the_plain_run_to_win(smoke, train, average, monkeypatch, errors, winner):
    """The plain run has one wrong example, and k=1 is that run again."""

    def predict(model, batch):
        count = errors if getattr(model.config, "merge", None) and model.config.merge.k == 2 else 1
        return ["no" if int(example.id.partition("-")[2]) < count else example.text for example in batch.examples]

    monkeypatch.setattr(WhisperModel, "predict", predict)
    smoke("trainer.max_steps=2", "trainer.save_every=1", "hydra.run.dir=run")
    out = average("-m", "run=run", "merge.k=1,2", "hydra.sweep.dir=sweep").out
    assert ("No average beat the plain run" in out) == (errors > 0)
    assert winner_of(Path("sweep").absolute()) == Path(winner).absolute()
    assert out.partition("Best on valid: ")[2].startswith(winner)
    if winner == "run":
        train("resume=run", "trainer.max_steps=3")
        assert "trained on" in train("init=sweep", status=1).err
        shutil.rmtree("run")
        assert "moved" in train("init=sweep", status=1).err


def test_a_task_from_elsewhere_sweeps_its_averages_and_reports_its_own_errors(train, monkeypatch):
    @dataclass
    class Point:
        id: str
        name: tuple
        target: float

    class Line(Model):
        def __init__(self, config, source, corpus):
            self.module = torch.nn.Linear(1, 1)

        def collate(self, examples, seed):
            return torch.tensor([[point.name[0], point.target] for point in examples]).T[..., None]

        def loss(self, batch):
            return (self.module(batch.inputs[0]) - batch.inputs[1]).square().sum(), len(batch.examples)

        def predict(self, batch):
            return self.module(batch.inputs[0])[:, 0].tolist()

    class Distance(Metric):
        name = error_name = "distance"

        def error(self, row):
            return abs(row["hypothesis"] - row["reference"])

        def totals(self, rows):
            return {"sum": sum(map(self.error, rows)), "count": len(rows)}

        def scores(self, totals):
            return {"distance": totals["sum"] / totals["count"]}

    points = [Point(str(n), (n / 8,), n / 4) for n in range(16)]
    corpus = Corpus({"train": points[::2], "valid": points[1::2]})
    recipe = Recipe("line", lambda *given: corpus, Line, lambda *given: Distance())
    monkeypatch.setitem(cli.RECIPES, "line", recipe)

    def run(*words):
        return train(*words, command=lambda argv: cli.run(recipe, argv))

    run("train", "-m", "optim.lr=0.01,0.1", "seed=1,2", "schedule.warmup=0", "hydra.sweep.dir=rates")
    run("average", "run=rates", "+experiment=average/sweep", "hydra.sweep.dir=averages")
    means = [sum(results(f"rates/{n}")["after"]["valid"]["distance"] for n in jobs) for jobs in ("01", "23")]
    assert means[1] < means[0]
    assert Path(results("averages/0")["plain_run"]["folder"]).name in "23"
    run("export", "averages", "--out", "model")
    assert_same(read_weights("model"), read_weights(winner_of(Path("averages"))))
    assert "Worst examples" in Path(run("report", "averages").out.strip()).read_text()
