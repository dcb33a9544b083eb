"""The learning rates that the steps really take."""

import json
from dataclasses import asdict

import pytest
from omegaconf import OmegaConf

from frostline.recipes.asr.schema import AsrModelConfig
from frostline.recipes.common.models.presets import model_keys

from commands import ROOT, lines, results
from encoders import encoder_folder

pytestmark = pytest.mark.usefixtures("short_window")

#: Without the smoke experiment, which has an optim.lr of its own.
SPEECH = ["model=whisper_smoke", "data=smoke", "freeze.allow_random=true"]
FIRST_STEP = ["schedule=constant", "schedule.warmup=0", "trainer.stop_at=1"]


def learning_rates(run):
    return {key[3:]: value for key, value in lines(f"{run}/metrics.jsonl")[-1].items() if key.startswith("lr/")}


@pytest.fixture
def classify(script):
    def run(folder, *arguments):
        model = f"model.name={encoder_folder('encoder')}"
        script("classification/train", model, *FIRST_STEP, *arguments, f"hydra.run.dir={folder}")
        return learning_rates(folder)

    return run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("optim=adam model.lr=2e-5", 2e-5),
        ("optim=adam +adapter=lora", 3e-3),
        ("optim.name=RAdam +adapter=lora adapter.lr=1e-3", 1e-3),
        ("optim=adafactor +adapter=lora", 3e-3),
        ("optim.name=SGD", 1e-2),
        # A value that equals the model's default is the user's all the same.
        ("+adapter=lora optim.lr=1e-4", 1e-4),
    ],
)
def test_the_default_follows_what_trains_for_every_optimizer(train, arguments, expected):
    train(*SPEECH, *FIRST_STEP, *arguments.split(), "hydra.run.dir=run")
    assert learning_rates("run") == {"default": pytest.approx(expected)}


def test_a_resume_keeps_the_learning_rate_until_what_trains_changes(train):
    train(*SPEECH, *FIRST_STEP, "optim.lr=5e-4", "freeze.warmup=0", "hydra.run.dir=run")
    for step, (more, expected) in enumerate([([], 5e-4), (["model.lr=2e-4"], 2e-4), (["+adapter=lora"], 3e-3)], 2):
        train("resume=run", f"trainer.stop_at={step}", *more)
        assert OmegaConf.load("run/config.yaml").optim.lr == expected


def test_a_default_that_would_have_no_effect_is_refused(train):
    assert "Set optim.lr" in train(*SPEECH, "+adapter=lora", "model.lr=1e-5", status=1).err


def test_by_default_the_learning_rate_stays_and_an_average_is_the_result(train):
    train(*SPEECH, "optim.lr=1e-3", "schedule.warmup=0", "trainer.max_steps=3", "hydra.run.dir=run")
    assert [row["lr/default"] for row in lines("run/metrics.jsonl")] == [1e-3] * 3
    assert results("run")["checkpoint"] == "averaged"
    assert "schedule=linear" in train(*SPEECH, "schedule.floor=0.1", status=1).err
    assert "average=polynomial" in train(*SPEECH, "schedule=linear", "average.degree=2", status=1).err


def test_optim_lr_acts_on_a_head_that_trains_alone(classify):
    slow, fast = (classify(f"run{lr}", "+freeze=encoder", f"optim.lr={lr}")["head"] for lr in (1e-6, 1e-3))
    assert fast == pytest.approx(1000 * slow)


def test_the_head_keeps_its_learning_rate_beside_other_rules_and_adapters(classify):
    assert classify("rules", "groups.rules=[{match:encoder.layers.0,lr:1e-5}]")["head"] == pytest.approx(3e-3)
    assert classify("lora", "+adapter=lora")["head"] == pytest.approx(3e-3)
    assert classify("own", "groups.rules=[{name:mine,match:head,lr:0.5}]")["head+mine"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("sizes", "lr", "expected"),
    [
        ({"d_model": 1280, "decoder_layers": 4}, 4e-5, "whisper_turbo"),
        ({"d_model": 1280, "decoder_layers": 32}, 4e-5, "whisper_large"),
        ({"d_model": 1280, "decoder_layers": 4}, 7e-5, None),
        ({"d_model": 768}, 2e-5, None),  # the user's own, though another size has it too
    ],
)
def test_a_models_name_alone_brings_the_learning_rate_of_its_size(tmp_path, sizes, lr, expected):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "whisper", **sizes}))
    defaults = asdict(AsrModelConfig())
    keys = model_keys(str(tmp_path), defaults | {"lr": lr}, "whisper_tiny", defaults)
    assert keys.get("model.lr") == (expected and OmegaConf.load(ROOT / f"conf/model/{expected}.yaml").lr)
