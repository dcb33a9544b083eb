"""An exported Whisper in the programs that it is for."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from lessons import taught_and_heard
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from whispers import timestamped_folder

from frostline.recipes.asr import audio
from frostline.recipes.asr.demos import smoke as smoke_data
from frostline.recipes.asr.whisper import ctranslate, exported
from frostline.recipes.asr.whisper.exported import TransformersWhisper
from frostline.recipes.common.models.exports import load_model

from clips import manifest, write
from commands import ROOT, hypotheses, lines, results, run_in_process


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Taught to write "#" for a clip, and nothing for another."""
    folder = tmp_path_factory.mktemp("taught")
    torch.manual_seed(0)
    data = taught_and_heard(folder, ["do#", "do#", ""])
    settings = [f"model.name={timestamped_folder(folder / 'stock')}", *data, "wandb.mode=disabled", "+freeze=encoder"]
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
    assert len(hypotheses(run, "valid")) == 3
    assert any("#" in text for text in hypotheses(run, "valid").values())
    row = next(line.split() for line in out.splitlines() if line.startswith("3 examples"))
    assert float(row[-1]) == float(row[-2]) == round(results(run)["after"]["valid"]["wer"], 1)
    assert "cut a long recording" in Path("out/README.md").read_text()
    processor, model = WhisperProcessor.from_pretrained("out"), WhisperForConditionalGeneration.from_pretrained("out")
    forbidden = [processor.tokenizer.decode(token) for token in model.generation_config.suppress_tokens]
    assert (sorted(forbidden), model.generation_config.begin_suppress_tokens) == (['"', "(", "/"], [])
    prompt = processor.get_prompt_ids("re mi", return_tensors="pt")
    assert model.generate(torch.zeros(1, 80, 3000), prompt_ids=prompt).ndim == 2
    vocabulary = {
        k: v for name in ("vocab", "added_tokens") for k, v in json.loads(Path(f"out/{name}.json").read_text()).items()
    }
    assert vocabulary == processor.tokenizer.get_vocab()


def test_a_clip_that_reaches_the_length_limit_is_as_long_in_transformers(smoke, script):
    smoke("optim.lr=0", "trainer.max_steps=1", "data.language=fr", "hydra.run.dir=run")
    script("export", "run", "--out", "out", "--clips", "0")
    wanted = hypotheses("run")
    clips = [audio.read(audio.Prober().clip(str(smoke_data.corpus() / f"{name}.wav"))) for name in wanted]
    assert list(TransformersWhisper(Path("out"), load_model(Path("out"))).clips(clips)) == list(wanted.values())


def test_scores_from_a_window_that_is_gone_are_neither_stated_nor_held_against_the_export(script):
    shutil.copytree(ROOT / "tests/fixtures/releases/f1606b4/whisper", "run")
    script("asr/evaluate", "run=run", "hydra.run.dir=now")
    (final,) = Path("run/checkpoints").iterdir()
    perfect = {"after": {split: {"wer": 0.0} for split in ("valid", "test")}, "checkpoint": f"checkpoints/{final.name}"}
    write("run/results.json", json.dumps(perfect | {"scored_on": json.loads((final / "run.json").read_text())["data"]}))
    rows = [row | {"hypothesis": row["reference"]} for row in lines("now/predictions/test.jsonl")]
    manifest("run/predictions/test.jsonl", *rows)
    script("export", "run", "--out", "out")
    card = Path("out/README.md").read_text()
    at_30_s = results("now")["after"]["test"]["wer"]
    assert at_30_s > 0
    assert f"| {at_30_s:.1f} | {at_30_s:.1f} |" in card
    assert "| 0.0 |" not in card


@pytest.mark.parametrize("frostline_hears_it", [True, False])
def test_a_long_recording_fails_the_check_only_if_frostline_gets_it_right(script, monkeypatch, frostline_hears_it):
    data = taught_and_heard(Path(), ["do", "do"])
    settings = ["optim.lr=1e-2", "schedule.warmup=1", "data.language=fr", "data.restyle=false", "hydra.run.dir=run"]
    settings.append("model.embedding_rows=all")
    steps = [f"trainer.{key}=50" for key in ("epochs", "validate_every", "save_every")]
    script("asr/train", f"model.name={timestamped_folder('stock')}", "+freeze=encoder", *data, *settings, *steps)
    assert results("run")["after"]["valid"]["wer"] == 0
    if not frostline_hears_it:
        assert "2 joined into" in script("export", "run", "--out", "real").out
    monkeypatch.setattr(TransformersWhisper, "recording", lambda self, samples, language: "")
    monkeypatch.setattr(exported, "_our_transcript", lambda task, samples: "do do" if frostline_hears_it else "")
    script("export", "run", "--out", "out", status=int(frostline_hears_it))
    assert Path("out").exists() != frostline_hears_it


def test_ctranslate2_names_the_missing_package(script, run, monkeypatch):
    monkeypatch.setattr(ctranslate, "find_spec", lambda name: None)
    assert (
        "pip install faster-whisper" in script("export", run, "--out", "out", "--format", "ctranslate2", status=1).err
    )
    assert not Path("out").exists()


@pytest.mark.hub
def test_whisper_tiny_in_faster_whisper(hub, script, train):
    data = taught_and_heard(Path(), ["do"])
    train(
        f"model.name={hub('openai/whisper-tiny')}",
        *data,
        "data.language=en",
        "+freeze=encoder",
        "model.long_audio=false",
        "trainer.stop_at=1",
        "hydra.run.dir=run",
    )
    flags = [
        "--format",
        "ctranslate2",
        "--dtype",
        "int8",
        "--data",
        str(manifest("short.jsonl", (str(smoke_data.corpus() / "test-0.wav"), "do"))),
    ]
    assert "the export in faster-whisper" in script("export", "run", "--out", "out", *flags).out
    assert Path("out/model.bin").stat().st_size < 45e6  # a byte for each of its 38 million weights
    assert "WhisperModel(FOLDER)" in Path("out/README.md").read_text()
    assert "another format" in script("export", "run", "--out", "out", "--force", status=1).err
