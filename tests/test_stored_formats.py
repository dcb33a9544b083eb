"""What earlier releases stored must open for ever. The files in fixtures/ are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from frostline.core import RunningAverage, build_optimizer, load_checkpoint, read_weights
from frostline.recipes.asr.demos import smoke as speech
from frostline.recipes.translation.data import smoke as text
from frostline.tools import cli

from commands import hypotheses, lines, results
from toy import assert_same, changed, moments, weights

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"


def small_model():
    model = nn.ModuleDict({"encoder": nn.BatchNorm1d(2), "embed": nn.Embedding(3, 2), "head": nn.Linear(2, 3)})
    model.head.weight = model.embed.weight
    return model


def test_a_format_1_checkpoint_opens_whole():
    """Two SGD steps (rate 1, momentum 0.5) on gradients of 1, from weights of 0. The encoder took only the first."""
    model = small_model()
    optimizer, average = build_optimizer(model, torch.optim.SGD, momentum=0.5), RunningAverage(model, window=1)
    restored = load_checkpoint(FORMAT_1 / "checkpoint", model, optimizer, average=average)

    def values(tensors):
        return {name: set(tensor.flatten().tolist()) for name, tensor in tensors.items()}

    fixed = {"encoder.running_mean": {0}, "encoder.running_var": {1}, "encoder.num_batches_tracked": {0}}
    fixed |= {"encoder.weight": {-1}, "encoder.bias": {-1}}
    trained = ["embed.weight", "head.weight", "head.bias"]
    assert values(weights(model)) == fixed | {name: {-2.5} for name in trained}
    assert list(values(moments(model, optimizer)).values()) == [{1}, {1}, {1.5}, {1.5}]
    with average.applied():
        assert values(weights(model)) == fixed | {name: {-1.75} for name in trained}
    assert (restored.step, set(restored.frozen)) == (2, set(fixed))
    assert_same(restored.state, {"best": (float("inf"), torch.tensor([1, 2]))})


def test_a_format_1_run_resumes_averages_and_reports(train, average):
    shutil.copytree(FORMAT_1 / "run", "run")
    before = read_weights("run")
    assert "2 kept, 0 fresh, 38 parked, 0 dropped" in train("resume=run").err
    assert changed(before, read_weights("run")) == {"head.weight", "head.bias"}
    assert [row["samples"] for row in lines("run/metrics.jsonl")] == [4, 8, 12, 16]
    assert set(results("run")["candidates"]) == {"live", "averaged"}
    average("run=run", "merge=interval", "merge.k=1")
    train("report", "run", command=cli.main)


STORED = [
    pytest.param("whisper", "asr", [], id="whisper"),
    pytest.param("conformer", "asr", ["trainer.epochs=15"], id="conformer"),
    pytest.param("translation", "translation", ["trainer.epochs=31"], id="translation"),
]


def recorded(name):
    """A copy of the run, and what the release that made it gave for it."""
    shutil.copytree(FORMAT_1 / "runs" / name, "run")
    return json.loads((FORMAT_1 / "runs/expected.json").read_text("utf-8"))[name]


def scores(run):
    found = results(run)
    return {split: values[found["metric"]] for split, values in found["after"].items()}


@pytest.mark.parametrize(("name", "task", "longer"), STORED)
def test_a_stored_run_scores_resumes_and_averages_as_it_did(script, name, task, longer):
    """The Whisper run stopped inside an epoch, with a frozen file and a running average."""
    expected = recorded(name)
    script(f"{task}/evaluate", "run=run", "hydra.run.dir=scored")
    assert scores("scored") == pytest.approx(expected["scores"])
    assert hypotheses("scored") == expected["test"]

    done = len(lines("run/metrics.jsonl"))
    assert "starts again" not in script(f"{task}/train", "resume=run", "trainer.keep_last=2", *longer).err
    losses = [row["train/loss"] for row in lines("run/metrics.jsonl")[done:]]
    assert losses == pytest.approx(expected["resumed_losses"], rel=1e-3)
    assert scores("run") == pytest.approx(expected["resumed_scores"])

    script(f"{task}/average", "run=run", "merge.k=2", "hydra.run.dir=mean")
    assert scores("mean") == pytest.approx(expected["averaged_scores"])
    script("export", "mean", "--out", "model")
    assert_same(*(read_weights(source)[next(iter(read_weights("model")))] for source in ("model", "mean")))


@pytest.mark.parametrize("name", ["whisper", "conformer"])
def test_a_stored_run_exports_and_transcribes(script, name):
    expected = recorded(name)["test"]
    script("export", "run", "--out", "model")
    exported = read_weights("model")
    assert_same(exported, {key: tensor for key, tensor in read_weights("run").items() if key in exported})
    files = [speech.corpus() / f"{clip}.wav" for clip in expected]
    out = script("asr/transcribe", "run=run", f"audio=[{','.join(map(str, files))}]").out
    assert [line.split("\t")[1] for line in out.splitlines()] == list(expected.values())


def test_a_stored_run_exports_and_translates(script):
    expected = recorded("translation")["test"]
    script("export", "run", "--out", "model")
    out = script("translation/translate", "run=model", f"input={text.corpus() / 'test.en'}").out
    assert {f"test.en:{number}": line for number, line in enumerate(out.splitlines(), 1)} == expected
