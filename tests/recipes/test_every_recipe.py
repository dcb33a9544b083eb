"""What every recipe must do, from one test."""

import functools

import pytest
import torch

from frostline.core import read_weights

from commands import checkpoint, lines, results
from toy import assert_same, changed

pytestmark = pytest.mark.usefixtures("short_window")


@pytest.fixture(params=["asr", "translation"])
def task(request):
    return request.param


@pytest.fixture
def run(task, script):
    short = ["decode.max_length=4"] if task == "translation" else []
    return functools.partial(script, f"{task}/train", f"+experiment={task}/smoke", "trainer.max_steps=8", *short)


def losses(run):
    return [row["train/loss"] for row in lines(f"{run}/metrics.jsonl")]


def encoder_moved(run, first, last):
    names = changed(*(read_weights(checkpoint(run, step)) for step in (first, last)))
    return any(name.startswith("model.encoder") for name in names)


def test_resume_changed_freeze_and_averaging(run, task, script):
    settings = ["+freeze=gradual", "schedule=constant", "trainer.save_every=2", "trainer.device=cpu"]
    run(*settings, "hydra.run.dir=whole")
    run(*settings, "trainer.stop_at=3", "hydra.run.dir=run")
    run("resume=run")
    assert_same(read_weights("run"), read_weights("whole"))
    assert losses("run") == losses("whole")

    assert " 0 parked" not in run("resume=run", "+freeze=encoder", "trainer.max_steps=10").err
    assert "0 fresh, 0 parked" in run("resume=run", "+freeze=none", "trainer.max_steps=12").err
    assert (encoder_moved("run", 8, 10), encoder_moved("run", 10, 12)) == (False, True)

    script(f"{task}/average", "run=run", "merge=last", "merge.k=2", "hydra.run.dir=mean")
    first, second = (read_weights(checkpoint("run", step)) for step in (10, 12))
    torch.testing.assert_close(read_weights("mean"), {name: (first[name] + second[name]) / 2 for name in first})


def test_a_finished_run_goes_on_to_the_average_of_a_longer_one(run):
    settings = ["schedule=constant", "+freeze=encoder", "+adapter=lora", "trainer.save_every=100"]
    run(*settings, "trainer.max_steps=5", "hydra.run.dir=long")
    run(*settings, "trainer.max_steps=3", "hydra.run.dir=run")
    run("resume=run", "trainer.max_steps=5")
    assert results("run")["checkpoint"] == "averaged"
    assert_same(read_weights("run"), read_weights("long"))
    assert changed(read_weights("run"), read_weights(checkpoint("run", 5)))


@pytest.mark.parametrize(
    ("task", "device"), [("asr", "cpu"), ("translation", "cpu"), pytest.param("asr", "cuda", marks=pytest.mark.cuda)]
)
def test_the_cache_changes_no_loss_and_stops_at_an_unfreeze(run, device):
    settings = ["+freeze=encoder", "freeze.until=7", "optim=sgd", f"trainer.device={device}", "trainer.precision=fp32"]
    cold = run(*settings, "cache.dir=cache", "hydra.run.dir=cold")
    warm = run(*settings, "cache.dir=cache", "data.workers=2", "hydra.run.dir=warm")
    assert "Cache: off (cache.enabled=false)" in run(*settings, "cache.enabled=false", "hydra.run.dir=off").out
    assert losses("cold") == pytest.approx(losses("off"), abs=1e-5 if device == "cpu" else 1e-3)
    assert losses("cold") == pytest.approx(losses("warm"), abs=0 if device == "cpu" else 1e-5)
    assert "Cache: on" in cold.out
    assert "no longer cached" in cold.err
    assert " 0 computed" not in cold.err
    assert " 0 computed" in warm.err


def test_an_encoder_that_is_frozen_again_gets_entries_of_its_own(run):
    rules = [f"freeze.rules.{rule},match:[encoder],tied:freeze}}" for rule in ("a={until:2", "b={start:4")]
    for name, settings in {"again": rules, "later": ["+freeze=encoder"]}.items():
        run(*settings, "cache.dir=cache", f"hydra.run.dir={name}")
        run(*settings, "cache.enabled=false", f"hydra.run.dir={name}-off")
        assert losses(name) == pytest.approx(losses(f"{name}-off"), abs=1e-4)


def test_memory_options_give_the_plain_result(run):
    settings = ["+freeze=gradual", "groups=no_decay", "trainer.device=cpu"]
    run(*settings, "trainer.clip=null", "hydra.run.dir=plain")
    done = run(
        *settings, "trainer.step_in_backward=true", "trainer.activation_checkpointing=true", "hydra.run.dir=lean"
    )
    assert "trainer.clip is switched off" in done.err
    torch.testing.assert_close(read_weights("lean"), read_weights("plain"))
    assert losses("lean") == pytest.approx(losses("plain"))
    for key, named in [("clip=1", "clip"), ("accumulate=2", "accumulate"), ("precision=fp16", "fp16")]:
        assert named in run("trainer.step_in_backward=true", f"trainer.{key}", status=1).err


def test_compiled_layers_give_the_plain_losses(run, monkeypatch):
    graphs = []

    def backend(graph, inputs):  # traces as the real one does, without minutes of C++
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    monkeypatch.setenv("CXX", "sh")
    run("trainer.max_steps=3", "hydra.run.dir=plain")
    run("trainer.max_steps=3", "trainer.compile=true", "hydra.run.dir=compiled")
    assert graphs
    assert losses("compiled") == pytest.approx(losses("plain"), abs=1e-4)
    assert read_weights("compiled").keys() == read_weights("plain").keys()


@pytest.mark.parametrize(
    ("task", "device", "precision"),
    [
        ("asr", "cpu", "bf16"),
        pytest.param("asr", "cuda", "bf16", marks=pytest.mark.cuda),
        pytest.param("translation", "cuda", "fp16", marks=pytest.mark.cuda),
    ],
)
def test_mixed_precision_with_the_cache_and_an_offloaded_average(run, device, precision):
    settings = ["+freeze=encoder", "schedule=constant", "optim=sgd", f"trainer.device={device}", "cache.dir=cache"]
    settings += ["trainer.max_steps=3"]
    run(*settings, "trainer.precision=fp32", "hydra.run.dir=exact")
    done = run(*settings, f"trainer.precision={precision}", "average.offload=true", "hydra.run.dir=mixed")
    assert " 0 computed" not in done.err
    assert losses("mixed") == pytest.approx(losses("exact"), rel=0.05)
    assert results("mixed")["candidates"].keys() == {"live", "averaged"}
