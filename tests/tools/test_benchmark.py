import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from frostline.tools import benchmark
from frostline.tools.benchmarking import inputs, ours, peers, worker
from frostline.tools.benchmarking.jobs import Spec


def test_both_sides_average_alike(tmp_path):
    inputs.prepare(Spec("merge", "prepare", "smoke", str(tmp_path), "", "cpu", "fp32"))
    for side in (ours, peers):
        side.average_files(inputs.weight_files(tmp_path), tmp_path / f"{side.__name__}.safetensors")
    torch.testing.assert_close(*(load_file(tmp_path / f"{side.__name__}.safetensors") for side in (ours, peers)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_jobs_run_offline(script, monkeypatch, tmp_path_factory, device):
    own_process = benchmark._in_own_process

    def mostly_here(spec, threads):  # a process for each would spend a minute on imports
        if (spec.job, spec.side) == ("merge", "ours"):
            return own_process(spec, threads)
        return worker.measure(Spec(**vars(spec) | {"out": str(tmp_path_factory.mktemp("side"))}))

    monkeypatch.setattr(benchmark, "_in_own_process", mostly_here)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    flags = ["--inputs", "smoke", "--repeats", "1", "--device", device, "--out", "b.json", "--chart", "b.png"]
    out = script("benchmark", "french", "merge", "ema", *flags).out
    found = json.loads(Path("b.json").read_text())
    for job, sides in found["jobs"].items():
        assert found["ratios"][job] == sides["peer"][0]["seconds"] / sides["ours"][0]["seconds"]
        assert f"{found['ratios'][job]:.2f}x" in out
    assert all(runs[0]["written_bytes"] and runs[0]["wer"] >= 0 for runs in found["jobs"]["french"].values())
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")
