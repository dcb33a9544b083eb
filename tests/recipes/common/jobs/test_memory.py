"""Frozen weights in 16 bits, the trial of the largest batch, and running out of memory."""

import re
import shlex
from pathlib import Path

import pytest
import torch

from frostline.core import FitOptions, FitPlan, FreezeRule, FreezeSchedule, read_weights
from frostline.recipes.api import Accuracy, Config, Corpus, Model
from frostline.recipes.asr.whisper.model import WhisperModel
from frostline.recipes.common.jobs.memory import try_largest_batch
from frostline.recipes.common.schema import DataConfig
from frostline.recipes.common.task import Task

from commands import checkpoint, lines, saved_steps
from toy import Net, assert_same, changed, weights

pytestmark = pytest.mark.usefixtures("short_window")
JOBS = "frostline.recipes.common.jobs"


@pytest.fixture
def types(monkeypatch):
    """Each parameter's type when the last job described itself."""
    found, describe = {}, Task.describe

    def watched(task):
        found.update({name: parameter.dtype for name, parameter in task.model.named_parameters()})
        return describe(task)

    monkeypatch.setattr(Task, "describe", watched)
    return found


@pytest.mark.cuda
def test_frozen_weights_take_16_bits_on_a_gpu_and_lose_nothing(smoke, train, script, types):
    frozen, trained = "model.encoder.layers.0.fc1.weight", "model.decoder.layers.0.fc1.weight"
    settings = ["+freeze=encoder", "average=ema", "trainer.save_every=9", "trainer.stop_at=1"]
    smoke(*settings, "trainer.device=cpu", "hydra.run.dir=cpu")
    smoke(*settings, "trainer.device=cuda", "trainer.precision=bf16", "hydra.run.dir=run")
    train("resume=run", "trainer.stop_at=2")
    assert (types[frozen], types[trained]) == (torch.bfloat16, torch.float32)
    for name in ("origin.json", "frozen.safetensors"):
        assert (checkpoint("run", 2) / name).read_bytes() == (checkpoint("cpu", 1) / name).read_bytes()

    script("asr/evaluate", "run=run", "trainer.device=cuda", "trainer.precision=bf16", "dry_run=true")
    assert (types[frozen], types[trained]) == (torch.bfloat16, torch.bfloat16)

    train("resume=run", "+freeze=none", "trainer.device=cpu", "trainer.precision=fp32", "trainer.stop_at=3")
    assert frozen in changed(read_weights(checkpoint("run", 3)), read_weights("cpu"))
    train("resume=run", "+freeze=encoder", "trainer.device=cuda", "trainer.precision=bf16", "dry_run=true")
    assert types[frozen] == torch.float32  # it has optimizer state and an average now


@pytest.mark.cuda
def test_neither_the_trial_batch_nor_16_bits_change_a_result(smoke, monkeypatch):
    settings = ["+freeze=encoder", "trainer.device=cuda", "trainer.precision=bf16", "trainer.stop_at=2"]
    with_both = smoke(*settings, "cache.dir=one", "hydra.run.dir=run")
    monkeypatch.setattr(f"{JOBS}.train.try_largest_batch", lambda task, plan: None)
    monkeypatch.setattr(f"{JOBS}.memory.move_in_half", lambda model, device, *_: model.to(device))
    plain = smoke(*settings, "cache.dir=other", "hydra.run.dir=plain")
    assert lines("run/metrics.jsonl")[0] == pytest.approx(lines("plain/metrics.jsonl")[0])
    torch.testing.assert_close(read_weights("run"), read_weights("plain"))
    assert re.search("Encoder cache.*", with_both.err)[0] in plain.err


@pytest.mark.cuda
def test_the_trial_takes_the_longest_examples_and_the_fullest_stage_and_leaves_no_trace():
    class Tokens(Model):
        module = Net().cuda()

        def length(self, example):
            return example

        def collate(self, examples, seed):
            return torch.arange(sum(examples)) % 11

        def loss(self, batch):
            tried.append((batch.examples, self.module.encoder[0][0].weight.requires_grad))
            return self.module(batch.inputs.cuda()).sum(), 1

    tried = []
    task = Task(Config(data=DataConfig(batch_size=2)), Corpus({"train": [3, 9, 2, 7, 4]}), Tokens(), Accuracy())
    freezing = FreezeSchedule(task.model, [FreezeRule("encoder", until=2)])
    plan = FitPlan(task, torch.optim.AdamW(task.model.parameters()), FitOptions(), freezing)
    before, state = weights(task.model), torch.get_rng_state()
    try_largest_batch(task, plan)
    assert tried == [([9, 7], True)]
    assert_same((weights(task.model), torch.get_rng_state()), (before, state))
    assert not any(parameter.requires_grad for parameter in task.model.encoder.parameters())
    assert all(parameter.grad is None for parameter in task.model.parameters())


@pytest.mark.cuda
def test_a_batch_too_large_fails_before_the_first_step_with_a_command_that_works(smoke, train, monkeypatch):
    loss = WhisperModel.loss

    def limited(model, batch):
        longest = max(model.corpus.splits["train"], key=lambda example: example.clip.seconds)
        if longest in batch.examples and len(batch.examples) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 8.00 GiB. More.")
        return loss(model, batch)

    monkeypatch.setattr(WhisperModel, "loss", limited)
    # Activation checkpointing compares devices in a hook, where the simulated one is not seen.
    monkeypatch.setitem(torch.utils.checkpoint._allowed_determinism_checks_to_fns, "default", lambda tensor: None)
    settings = ["data.batch_size=4", "trainer.device=cuda", "hydra.run.dir=run"]
    message = smoke(*settings, status=1).err
    assert "2.00 GiB" in message
    assert not Path("run/metrics.jsonl").read_text()
    train(*shlex.split(message.rpartition("Next: ")[2])[2:], "trainer.stop_at=1")
    assert saved_steps("run") == [1]


def test_scoring_that_runs_out_of_memory_gives_advice_and_other_faults_stay(smoke, script, train, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(WhisperModel, "predict", lambda *_: torch.empty(1 << 55))
        message = smoke("trainer.max_steps=2", "trainer.save_minutes=1e-9", "hydra.run.dir=run", status=1).err
        assert ("resume=run" in message, saved_steps("run")) == (True, [1])
        assert "data.batch_size=2" in script("asr/evaluate", "run=run", "data.batch_size=4", status=1).err
        patch.setattr(WhisperModel, "predict", lambda *_: torch.empty(-1))
        with pytest.raises(RuntimeError, match="negative"):
            script("asr/evaluate", "run=run")
    train("resume=run")
    assert saved_steps("run") == [2]


@pytest.mark.cuda
def test_adapters_train_and_decode_on_weights_in_16_bits(smoke):
    settings = ["+adapter=lora", "trainer.stop_at=2", "trainer.save_every=9"]
    smoke(*settings, "trainer.device=cuda", "trainer.precision=bf16", "trainer.validate_every=2", "hydra.run.dir=run")
    smoke(*settings, "trainer.device=cpu", "hydra.run.dir=cpu")
    rows = [lines(f"{run}/metrics.jsonl")[-1] for run in ("run", "cpu")]
    assert "valid/wer" in rows[0]
    assert rows[0]["train/loss"] == pytest.approx(rows[1]["train/loss"], rel=0.02)
    assert all("lora_" in name for name in changed(read_weights("run"), read_weights("cpu")))
