"""A program written against an earlier release keeps working. The files in fixtures/public only ever gain names."""

import json
import shlex

import pytest
import torch

from frostline import core

import surface
from clips import write
from commands import ROOT, blocks, copy_source, results
from forked import run_forked
from toy import Toy

PUBLIC = ROOT / "tests/fixtures/public"
RELEASED = json.loads((PUBLIC / "surface.json").read_text())


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_a_call_keeps_its_parameters_and_gains_only_optional_ones(name):
    released, now = RELEASED["calls"][name], surface.calls()[name]

    def positional(call):
        return [text for text in call["parameters"] if text.partition("=")[0] not in call["keywords"]]

    assert positional(now)[: len(positional(released))] == positional(released)
    assert set(released["parameters"]) <= set(now["parameters"])
    assert all("=" in text for text in now["parameters"] if text not in released["parameters"])


def test_results_keep_their_attributes(tmp_path):
    task = Toy()
    optimizer = core.build_optimizer(task.model, torch.optim.SGD, lr=0.1)
    outcome = core.fit(task, optimizer, core.FitOptions(max_steps=1), folder=tmp_path)
    found = {
        "fit": outcome,
        "evaluate": core.evaluate(task, "valid"),
        "load_checkpoint": core.load_checkpoint(outcome.checkpoint, task.model),
        "load_weights": core.load_weights(task.model, outcome.checkpoint),
        "accept_legacy_keys": core.accept_legacy_keys(task.model),
        "RunningAverage": core.RunningAverage(task.model),
        "FreezeSchedule": core.FreezeSchedule(task.model),
        "freeze": core.freeze(task.model, "encoder"),
        "Shard": core.Shard(),
        "Task": core.Task,
    }
    for name, attributes in RELEASED["attributes"].items():
        assert set(attributes) <= set(dir(found[name])), name
    assert issubclass(core.InputError, ValueError)


@pytest.mark.parametrize("command", RELEASED["keys"])
def test_a_job_keeps_its_config_keys(command):
    assert set(RELEASED["keys"][command]) <= set(surface.config_keys(command))


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_tool_keeps_its_flags(command):
    assert set(RELEASED["flags"][command]) <= set(surface.flags(command))


def test_every_preset_stays():
    assert set(RELEASED["presets"]) <= set(surface.presets())


def test_the_first_released_example_task_trains_and_resumes_frozen(tmp_path):
    copy_source(tmp_path)
    page = PUBLIC / "add-a-task.md"
    for name, language in [("recipes/curve/train.py", "py"), ("conf/curve.yaml", "yaml")]:
        write(tmp_path / name, blocks(page, language)[0])
    for command in blocks(page, "text")[0].splitlines():
        done = run_forked(*shlex.split(command)[1:], "wandb.mode=disabled", cwd=tmp_path)
    assert "2 kept, 0 fresh, 2 parked" in done.err
    assert results(tmp_path / "runs/curve")["after"]["valid"]["mse"] < 0.01
