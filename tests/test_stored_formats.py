"""What earlier releases stored must open for ever. The files in fixtures/ are never regenerated."""

import shutil
from pathlib import Path

import torch
from torch import nn

from frostline.core import RunningAverage, build_optimizer, load_checkpoint, read_weights
from frostline.tools import cli

from commands import lines, results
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
