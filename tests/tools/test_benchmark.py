import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from frostline.benchmarks import command, inputs, peer, worker
from frostline.benchmarks.jobs import Spec


@pytest.fixture
def benchmark(script, monkeypatch, tmp_path_factory, short_window):
    """Gives what it prints and its figures."""
    own_process = command._in_own_process

    def mostly_here(spec, threads):  # a process for each would spend a minute on imports
        if (spec.name, spec.side) == ("merge", "ours"):
            return own_process(spec, threads)
        return worker.measure(replace(spec, out=str(tmp_path_factory.mktemp("side"))))

    def run(*arguments):
        out = script("benchmark", "--inputs", "smoke", "--repeats", "1", "--out", "b.json", *arguments).out
        return out, json.loads(Path("b.json").read_text())

    monkeypatch.setattr(command, "_in_own_process", mostly_here)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return run


def side(folder, name, which):
    (out := folder / f"{which}-{peer.TIMED_STEPS}").mkdir()
    worker.measure(Spec(name, which, "smoke", str(folder), "cpu", "fp32", out=str(out)))
    return out


def test_both_sides_average_alike(tmp_path):
    _, ours, theirs = (side(tmp_path, "merge", which) for which in ("prepare", "ours", "peer"))
    torch.testing.assert_close(load_file(ours / "mean.safetensors"), load_file(theirs / "mean.safetensors"))


def test_reusing_encoder_outputs_gives_the_peer_the_same_weights_in_fp32(tmp_path, monkeypatch, short_window):
    side(tmp_path, "turbo", "prepare")
    weights = []
    for steps in (1, 99):
        monkeypatch.setattr(peer, "TIMED_STEPS", steps)
        weights.append(load_file(next(side(tmp_path, "turbo", "peer").glob("*/checkpoint-3/model.safetensors"))))
    torch.testing.assert_close(*weights, atol=1e-9, rtol=1e-6)
    assert {tensor.dtype for tensor in weights[0].values()} == {torch.float32}


def test_the_jobs_run_offline(benchmark, monkeypatch):
    monkeypatch.setattr(peer, "TIMED_STEPS", 2)
    out, found = benchmark("turbo", "merge", "ema", "--device", "cpu", "--chart", "b.png")
    for job, sides in found["jobs"].items():
        assert found["ratios"][job] == sides["peer"][0]["seconds"] / sides["ours"][0]["seconds"]
        assert f"{found['ratios'][job]:.2f}x" in out
    assert all(runs[0]["written_bytes"] and runs[0]["wer"] >= 0 for runs in found["jobs"]["turbo"].values())
    assert "scaled from 2 steps" in out
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")
    assert list(benchmark("ema", "--only-ours")[1]["jobs"]["ema"]) == ["ours"]


@pytest.mark.cuda
def test_turbo_with_adapters_runs_on_a_gpu_on_generated_inputs(benchmark, monkeypatch):
    narrow = {"d_model": 20, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    narrow |= {"encoder_attention_heads": 1, "decoder_attention_heads": 1, "vocab_size": 400}
    monkeypatch.setitem(inputs.SHAPES, inputs.TURBO, inputs.SHAPES[inputs.TURBO] | narrow)
    monkeypatch.setattr(inputs, "CLIPS", {"train": 3, "valid": 1, "test": 1})
    out, found = benchmark("turbo_lora", "--inputs", "generated", "--device", "cuda")
    assert found["ratios"]["turbo_lora"] > 0
    assert "scaled" not in out
