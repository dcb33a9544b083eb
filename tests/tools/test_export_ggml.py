"""A Whisper as whisper.cpp's one file, with whisper.cpp itself as the reference."""

import json
import sys
from itertools import islice, product
from pathlib import Path

import pytest
import torch
from lessons import sound, taught_and_heard
from tokenizers import Tokenizer

from frostline.core import InputError
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.whisper import ggml
from frostline.recipes.asr.whisper.files import transformers_model

from clips import write
from commands import blocks, checkpoint, hypotheses, run_in_process

TEXTS = ["do ré", "mi fa#", "so"]


def openai_files(vocabulary=51865, mels=80, **settings):
    """A tiny Whisper whose tokens lie where OpenAI's do: English-only has 51,864 of them, and large-v3 51,866."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    files = smoke.model_files()
    spec = json.loads(files["tokenizer.json"]) | {"added_tokens": []}
    end = 50256 if vocabulary == 51864 else 50257
    pieces = spec["model"]["vocab"]
    fillers = ("".join(letters) for letters in product("ABCDEFGHIJKLMNOP", repeat=4))
    pieces |= {piece: number for number, piece in enumerate(islice(fillers, end - len(pieces)), len(pieces))}
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    names = ["endoftext", "startoftranscript", *list(LANGUAGES)[: 100 if vocabulary == 51866 else 99]]
    names += ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(1501)])
    config = {"model_type": "whisper", "vocab_size": vocabulary, "d_model": 32, "num_mel_bins": mels, "init_std": 0.15}
    for side in ("encoder", "decoder"):
        config |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 128}
    config |= {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": end + 1}
    return {
        "config.json": json.dumps(config | {"begin_suppress_tokens": [end]} | settings).encode(),
        "generation_config.json": json.dumps({"max_length": 16}).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
    }


def taught(folder, *settings, **layout):
    """A run that has learned to tell three clips apart."""
    torch.manual_seed(0)
    files = openai_files(**layout)
    transformers_model(json.loads(files["config.json"])).save_pretrained(folder / "zqsecret")
    for name, content in files.items():
        write(folder / "zqsecret" / name, content)
    settings += tuple(taught_and_heard(folder, TEXTS))
    settings += (f"model.name={folder / 'zqsecret'}", "model.long_audio=false", "model.embedding_rows=all")
    settings += ("data.restyle=false", "optim.lr=1e-2", "schedule.warmup=1", "wandb.mode=disabled")
    settings += ("+freeze=encoder", "schedule=linear")
    settings += tuple(f"trainer.{key}=40" for key in ("epochs", "validate_every", "save_every"))
    run_in_process(*settings, f"hydra.run.dir={folder / 'run'}")
    assert sorted(hypotheses(folder / "run", "valid").values()) == sorted(TEXTS)
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return taught(tmp_path_factory.mktemp("ggml"), "data.language=fr")


def as_the_card_says(folder):
    (example,) = blocks(Path(folder, "README.md"), "python")
    example = example.replace("path/to/this/folder", folder).replace(").transcribe", ", n_threads=1).transcribe")
    texts = []
    for samples in map(sound, range(len(TEXTS))):
        exec(example.replace('"clip.wav"', "samples"), found := {"samples": samples})
        texts.append(" ".join(segment.text for segment in found["segments"]))
    return texts


@pytest.mark.parametrize("flags", [[], ["--dtype", "bfloat16"]], ids=["float16", "bfloat16"])
def test_whisper_cpp_writes_what_the_model_was_taught(script, run, flags):
    assert "whisper.cpp" in script("export", run, "--out", "out", "--format", "ggml", *flags).out
    assert as_the_card_says("out") == TEXTS
    assert sorted(file.name for file in Path("out").iterdir()) == ["README.md", "ggml-model.bin"]
    assert not any(b"zqsecret" in file.read_bytes() for file in Path("out").iterdir())


@pytest.mark.parametrize("layout", [{"vocabulary": 51864}, {"vocabulary": 51866, "mels": 128}], ids=["english", "v3"])
def test_the_other_vocabularies_and_mel_counts(script, tmp_path, layout):
    script("export", taught(tmp_path, "data.language=en", **layout), "--out", "out", "--format", "ggml", "--clips", "0")
    assert as_the_card_says("out") == TEXTS


def test_adapters_are_merged_in(script, run):
    script("asr/train", f"resume={run}", "+adapter=lora", "optim.lr=1e-4", "trainer.epochs=42", "hydra.run.dir=lora")
    script("export", checkpoint("lora", 42), "--out", "out", "--format", "ggml", "--clips", "0")
    assert as_the_card_says("out") == TEXTS


def test_a_file_that_whisper_cpp_cannot_load_is_not_kept(script, run, monkeypatch):
    monkeypatch.setitem(ggml._SEGMENTS, "self_attn", "cross_attn")
    assert "cannot run" in script("export", run, "--out", "out", "--format", "ggml", status=1).err
    assert not Path("out").exists()


def test_without_the_binding_the_export_says_that_it_is_unchecked(script, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pywhispercpp", None)
    assert "pip install pywhispercpp" in script("export", run, "--out", "out", "--format", "ggml").out
    assert "unchecked" in Path("out/README.md").read_text()
    assert Path("out/ggml-model.bin").is_file()


@pytest.mark.parametrize("setting", [{"activation_function": "relu"}, {"decoder_ffn_dim": 64}])
def test_a_model_that_whisper_cpp_would_run_otherwise_is_refused(tmp_path, setting):
    files = openai_files(**setting)
    model = transformers_model(json.loads(files["config.json"]))
    with pytest.raises(InputError, match=next(iter(setting))):
        ggml.write({}, tmp_path, model, files, "float16")
    assert list(tmp_path.iterdir()) == []
