"""The merged window against the 30 s that it stands for."""

import json
from itertools import groupby

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor
from whispers import make_task, timestamped_files

from frostline.core import Shard, load_weights, read_weights
from frostline.recipes.asr.whisper import merging
from frostline.recipes.asr.whisper.files import transformers_model
from frostline.recipes.asr.whisper.model import WhisperModel
from frostline.recipes.asr.whisper.modules import EncoderInput, Whisper
from frostline.recipes.asr.whisper.window import Window

from commands import hypotheses


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * 16000)).astype(np.float32)


@pytest.mark.parametrize("mels", [80, 128])
def test_the_features_are_those_of_transformers(mels):
    expected = WhisperFeatureExtractor(mels)(noise(1.3), sampling_rate=16000, return_tensors="pt").input_features[0].T
    assert torch.equal(Window("full", 30, mels).features(noise(1.3), None), expected)
    short = Window("merged", 30, mels).features(noise(1.3), None)
    torch.testing.assert_close(short, expected[: len(short)])


def test_the_blocks_cover_the_window():
    for kept in range(11, 1500):
        if merging.gains(kept, 1500):
            sizes = merging.sizes(kept, 1500)
            assert (sum(sizes), min(sizes)) == (1500, 1)


@pytest.mark.parametrize("mels", [80, 128])
@pytest.mark.parametrize("seconds", [0.01, 1.3, 25, 29.9])
def test_it_is_exact_where_the_padding_is_all_alike(mels, seconds):
    original = transformers_model(json.loads(timestamped_files(num_mel_bins=mels, init_std=0.2)["config.json"])).eval()
    original.model.encoder.embed_positions.weight.data[round(seconds * 50) + 5 : -8] = 0.5
    tokens = torch.tensor([[5, 9, 2]])
    full, short = (Window(kind, 30, mels).features(noise(seconds), None)[None] for kind in ("full", "merged"))
    assert (short.shape[1] < 3000) == (seconds < 26)
    found = Whisper(original)(EncoderInput(short, [short.shape[1]], merged=1500), tokens, torch.arange(3))
    expected = original(full.mT, decoder_input_ids=tokens).logits[0]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    weight = original.model.encoder.conv1.weight
    gradients = [torch.autograd.grad(logits.square().mean(), weight)[0] for logits in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


@pytest.mark.hub
def test_stock_whisper_is_near_itself_when_merged(hub):
    folder, losses = hub("openai/whisper-tiny"), {}
    model = make_task(folder).model
    load_weights(model, folder)
    for window in ("full", "merged"):
        task = make_task(folder, window, 2)
        task.model.load_state_dict(model.state_dict())
        with torch.no_grad():
            losses[window] = task.loss(next(iter(task.batches("test", Shard(), 0, 0))))[0].item()
    assert losses["merged"] == pytest.approx(losses["full"], rel=0.05)


def test_a_new_run_is_merged_is_the_same_uncached_and_reports_30_s(train, script, monkeypatch):
    settings = ["+experiment=asr/smoke", "+freeze=encoder", "model.dropout=0", "trainer.epochs=2", "optim=sgd"]
    assert "window merged" in train(*settings, "hydra.run.dir=run").out
    train(*settings, "cache.enabled=false", "hydra.run.dir=plain")
    torch.testing.assert_close(read_weights("run"), read_weights("plain"))
    scored_at, encoder_input = [], WhisperModel.encoder_input
    monkeypatch.setattr(
        WhisperModel,
        "encoder_input",
        lambda task, batch: scored_at.append(batch.window.kind) or encoder_input(task, batch),
    )
    for window, given in (("full", []), ("merged", ["model.window=merged"])):
        script("asr/evaluate", "run=run", *given, f"hydra.run.dir={window}")
    assert hypotheses("run") == hypotheses("full")
    assert [kind for kind, _ in groupby(scored_at)] == ["full", "merged"]
