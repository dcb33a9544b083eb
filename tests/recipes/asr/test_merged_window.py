"""The merged window against the 30 s that it stands for."""

import json
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor
from whispers import make_task, timestamped_files, timestamped_folder

from frostline.core import Shard, load_weights, read_weights
from frostline.recipes.asr.whisper import fitting
from frostline.recipes.asr.whisper.files import transformers_model
from frostline.recipes.asr.whisper.merging import Merging
from frostline.recipes.asr.whisper.model import WhisperModel
from frostline.recipes.asr.whisper.modules import EncoderInput, Whisper
from frostline.recipes.asr.whisper.window import Window

from commands import hypotheses


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * 16000)).astype(np.float32)


@pytest.mark.parametrize("mels", [80, 128])
def test_the_features_are_those_of_transformers(mels):
    expected = WhisperFeatureExtractor(mels)(noise(1.3), sampling_rate=16000, return_tensors="pt").input_features[0].T
    assert torch.equal(Window(None, 30, mels).features(noise(1.3), None), expected)
    short = Window(Merging(1500), 30, mels).features(noise(1.3), None)
    torch.testing.assert_close(short, expected[: len(short)])


@pytest.mark.parametrize("blocks", [96, 384])
def test_the_blocks_cover_the_window_for_a_clip_of_any_length(blocks):
    merging = Merging(1500, blocks, sinks=tuple(range(100, 1480, 115)))
    for frames in [*range(1, 130), *range(130, 1501, 7)]:
        sizes = merging.bias([merging.length(merging.feature_frames(frames))])[0].exp().round()
        assert (sizes.sum(), sizes[:frames].max(), sizes.min()) == (1500, 1, 1)


@pytest.mark.parametrize(("mels", "pooling"), [(80, "mean"), (128, "middle")])
@pytest.mark.parametrize("seconds", [0.01, 2.28, 25, 29.9])
def test_it_is_exact_where_the_padding_is_all_alike_but_for_its_sinks(mels, pooling, seconds):
    merging = Merging(1500, pooling=pooling, sinks=(700, 701, 1400))
    original = transformers_model(json.loads(timestamped_files(num_mel_bins=mels, init_std=0.2)["config.json"])).eval()
    original.model.encoder.embed_positions.weight.data[round(seconds * 50) + 5 : -8] = 0.5
    original.model.encoder.embed_positions.weight.data[list(merging.sinks), ::2] = 3.0
    tokens = torch.tensor([[5, 9, 2]])
    full, short = (Window(kind, 30, mels).features(noise(seconds), None)[None] for kind in (None, merging))
    assert (short.shape[1] < 3000) == (seconds < 26)
    found = Whisper(original)(EncoderInput(short, [short.shape[1]], merging=merging), tokens, torch.arange(3))
    expected = original(full.mT, decoder_input_ids=tokens).logits[0]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    weight = original.model.encoder.conv1.weight
    gradients = [torch.autograd.grad(logits.square().mean(), weight)[0] for logits in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


def first_loss(folder, window, positions, fit=True):
    task = make_task(folder, window)
    load_weights(task.model, folder)
    task.model.model.encoder.embed_positions.weight.data[:] = positions
    plan = "\n".join(task.describe()) if fit else ""
    with torch.no_grad():
        return task.loss(next(iter(task.batches("test", Shard(), 0, 0))))[0].item(), plan


def test_a_models_own_sinks_are_found_and_kept(tmp_path, monkeypatch):
    folder = timestamped_folder(tmp_path, init_std=0.5, max_source_positions=500)
    positions = torch.zeros(500, json.loads(Path(folder, "config.json").read_text())["d_model"])
    positions[[301, 417]] = 30 * torch.randn(2, positions.shape[1], generator=torch.Generator().manual_seed(0))
    full, _ = first_loss(folder, "full", positions)
    merged, plan = first_loss(folder, "merged", positions)
    assert merged == pytest.approx(full, rel=1e-4)
    assert "96 blocks" in plan
    assert first_loss(folder, "merged", positions, fit=False)[0] == full  # until it is fitted, nothing is merged
    monkeypatch.setattr(fitting, "fit_merging", lambda *_: fitting.Fit(Merging(500), 0.0))
    assert first_loss(folder, "merged", positions)[0] != pytest.approx(full, rel=1e-3)


def test_a_model_whose_padding_cannot_be_merged_gets_it_whole(tmp_path):
    folder = timestamped_folder(tmp_path, init_std=1.5)
    positions = 30 * torch.randn(1500, json.loads(Path(folder, "config.json").read_text())["d_model"])
    merged, plan = first_loss(folder, "merged", positions)
    assert "not merged" in plan
    assert merged == first_loss(folder, "full", positions)[0]


def test_a_resume_keeps_the_window_that_was_fitted_to_the_starting_weights(train):
    model = f"model.name={timestamped_folder('stock', init_std=0.3, max_source_positions=500)}"
    settings = [model, "data=smoke", "data.restyle=false", "optim.lr=1e-2", "trainer.max_steps=3"]
    train(*settings, "hydra.run.dir=whole")
    train(*settings, "trainer.stop_at=2", "hydra.run.dir=broken")
    train("resume=broken")
    torch.testing.assert_close(read_weights("broken"), read_weights("whole"), atol=0, rtol=0)


@pytest.mark.hub
def test_stock_whisper_is_near_itself_when_merged(hub):
    folder, losses = hub("openai/whisper-tiny"), {}
    model = make_task(folder).model
    load_weights(model, folder)
    for window in ("full", "merged"):
        task = make_task(folder, window, 2)
        task.model.load_state_dict(model.state_dict())
        task.network.fit_window()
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
