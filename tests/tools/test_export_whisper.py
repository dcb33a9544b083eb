"""An exported Whisper in the programs that it is for."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from whispers import marked_folder

from frostline.recipes.asr import audio
from frostline.recipes.asr.demos import smoke
from frostline.tools.exporting import ctranslate
from frostline.tools.exporting.programs import Transformers

from clips import manifest
from commands import hypotheses, results, run_in_process


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Taught to write "#" for a clip, and nothing for another."""
    folder = tmp_path_factory.mktemp("taught")
    torch.manual_seed(0)
    rows = [(str(smoke.corpus() / f"train-{number}.wav"), text) for number, text in enumerate(["do#", "do#", ""])]
    data = [f"data.{split}={manifest(folder / f'{split}.jsonl', *rows)}" for split in ("train", "valid", "test")]
    settings = [f"model.name={marked_folder(folder / 'stock')}", *data, "wandb.mode=disabled", "+freeze=encoder"]
    settings += [
        "optim.lr=1e-2",
        "schedule.warmup=1",
        "trainer.epochs=20",
        "trainer.validate_every=20",
        "data.language=fr",
    ]
    settings += ["model.long_audio=false", "trainer.save_every=20"]
    assert "data.keep_empty" in run_in_process(*settings, f"hydra.run.dir={folder / 'refused'}", status=1).err
    run_in_process(*settings, "data.keep_empty=true", f"hydra.run.dir={folder / 'run'}")
    return folder / "run"


def test_the_export_is_scored_by_transformers_and_writes_what_it_was_taught(script, run):
    out = script("export", run, "--out", "out").out
    assert len(hypotheses(run)) == 3
    assert any("#" in text for text in hypotheses(run).values())
    row = next(line.split() for line in out.splitlines() if line.strip().startswith("3 clips"))
    assert float(row[-1]) == round(results(run)["after"]["test"]["wer"], 1) != float(row[-2])
    assert "joined into" in Path("out/README.md").read_text()
    processor, model = WhisperProcessor.from_pretrained("out"), WhisperForConditionalGeneration.from_pretrained("out")
    forbidden = [processor.tokenizer.decode(token) for token in model.generation_config.suppress_tokens]
    assert (sorted(forbidden), model.generation_config.begin_suppress_tokens) == (['"', "(", "/"], [])
    prompt = processor.get_prompt_ids("re mi", return_tensors="pt")
    assert model.generate(torch.zeros(1, 80, 3000), prompt_ids=prompt).ndim == 2
    vocabulary = {
        k: v for name in ("vocab", "added_tokens") for k, v in json.loads(Path(f"out/{name}.json").read_text()).items()
    }
    assert vocabulary == processor.tokenizer.get_vocab()


def test_it_warns_where_the_export_is_worse(script, run):
    clip = str(smoke.corpus() / "test-0.wav")
    script("export", run, "--out", "stock", "--clips", "0")
    shutil.copy(run.parent / "stock/model.safetensors", "stock")
    (as_stock_hears_it,) = Transformers(Path("stock")).clips([audio.read(audio.Prober().clip(clip))])
    manifest("other.jsonl", (clip, as_stock_hears_it))
    assert "worse than the stock" in script("export", run, "--out", "out", "--data", "other.jsonl").err


def test_ctranslate2_names_the_missing_package(script, run, monkeypatch):
    monkeypatch.setattr(ctranslate, "find_spec", lambda name: None)
    assert (
        "pip install faster-whisper" in script("export", run, "--out", "out", "--format", "ctranslate2", status=1).err
    )
    assert not Path("out").exists()


@pytest.mark.hub
def test_whisper_tiny_in_faster_whisper(hub, script, train):
    row = (str(smoke.corpus() / "test-0.wav"), "do")
    data = [f"data.{split}={manifest(f'{split}.jsonl', row)}" for split in ("train", "valid")]
    train(
        f"model.name={hub('openai/whisper-tiny')}",
        *data,
        "data.language=en",
        "+freeze=encoder",
        "model.long_audio=false",
        "trainer.stop_at=1",
        "hydra.run.dir=run",
    )
    assert "WER in faster-whisper" in script("export", "run", "--out", "out", "--format", "ctranslate2").out
    assert "WhisperModel(FOLDER)" in Path("out/README.md").read_text()
    assert "another format" in script("export", "run", "--out", "out", "--force", status=1).err
