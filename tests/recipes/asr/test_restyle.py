"""data.restyle in a run. The starting model writes "Do, re mi!", whatever it hears."""

import gzip
import os
import re
import shutil
from itertools import cycle
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from transformers import WhisperForConditionalGeneration
from whispers import timestamped_folder, timestamped_text

from frostline.core import read_weights
from frostline.core.training.ranks import current_shard
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.whisper.restyling import PATTERNS
from frostline.recipes.asr.whisper.teacher import Teacher

from clips import manifest
from commands import checkpoint, lines, results, run_in_process
from ranks import on_two_ranks
from toy import assert_same

TABLE = "model.decoder.embed_tokens.weight"
SETTINGS = ["model.name=start", "data.valid=valid.jsonl", "data.batch_size=2", "data.language=fr", "+freeze=encoder"]
SETTINGS += ["optim.lr=0.3", "trainer.max_steps=4"]
TEXTS = ["do re mi", "do fa mi", "la", "fa re so"]


def styled(text):
    return text.capitalize().replace(" ", ", ", 1) + "!"


def corpus(file, style, split="train", part=slice(8)):
    clips = sorted(smoke.corpus().glob(f"{split}-*.wav"))
    return manifest(file, *[(str(clip), style(text)) for clip, text in zip(clips, cycle(TEXTS))][part])


def reciting_whisper(folder, sentence):
    """Each of its decoder's positions points at the sentence's next token."""
    timestamped_folder(folder, max_length=20, decoder_layers=1, init_std=0.01)
    model = WhisperForConditionalGeneration.from_pretrained(folder)
    decoder, tokens = model.model.decoder, timestamped_text().encode(sentence)
    decoder.embed_tokens.weight.data = 0.1 * functional.normalize(torch.randn_like(decoder.embed_tokens.weight))
    decoder.embed_positions.weight.data[3 : 3 + len(tokens)] = 5 * decoder.embed_tokens.weight.data[tokens]
    generation = Path(folder, "generation_config.json").read_bytes()
    model.save_pretrained(folder)
    Path(folder, "generation_config.json").write_bytes(generation)


@pytest.fixture
def tune(train):
    reciting_whisper("start", "Do, re mi!")
    corpus("capitals.jsonl", str.upper)
    corpus("styled.jsonl", styled)
    corpus("valid.jsonl", str.upper, "valid", slice(1))
    return lambda run, *more, **options: train(*SETTINGS, *more, f"hydra.run.dir={run}", **options)


def losses(run):
    return [row["train/loss"] for row in lines(f"{run}/metrics.jsonl")]


def last(run):
    return read_weights(checkpoint(run, 4))


@pytest.fixture
def no_decoding(monkeypatch):
    return lambda: monkeypatch.setattr(Teacher, "_decode", None)


@pytest.mark.parametrize("style", [str.upper, str.lower])
def test_a_run_on_bare_text_is_the_run_on_styled_text(tune, style):
    out = tune("bare", f"data.train={corpus('bare.jsonl', style)}").out
    assert "8 clips of train" in out
    assert "restyled" not in tune("reference", "data.train=styled.jsonl").out
    assert_same(last("bare"), last("reference"))
    for file in ("generation_config.json", "config.json"):
        assert (checkpoint("bare", 4) / file).read_bytes() == (checkpoint("reference", 4) / file).read_bytes()
    assert all(row["reference"].isupper() for row in lines("bare/predictions/valid.jsonl"))


def test_false_teaches_the_text_as_it_is_and_the_data_is_the_same(tune):
    tune("on", "data.train=capitals.jsonl")
    assert "restyled" not in tune("off", "data.train=capitals.jsonl", "data.restyle=false").out
    capital_e = timestamped_text().encode("E")[-2]
    assert [
        torch.equal(last(run)[TABLE][capital_e], read_weights("start")[TABLE][capital_e]) for run in ("on", "off")
    ] == [True, False]
    assert results("on")["scored_on"] == results("off")["scored_on"]


def test_a_dry_run_names_the_source_and_a_second_job_finds_its_style(tune, no_decoding):
    corpus("mine.jsonl", styled, part=slice(4))
    corpus("general.jsonl", str.upper, part=slice(4, 8))
    data = "data.train={mine:mine.jsonl,general:general.jsonl}"
    tune("first", data)
    no_decoding()
    out = tune("dry", data, "dry_run=true", "cache.enabled=false").out
    assert "4 clips of general (in capitals, without punctuation)" in out
    assert "of mine" not in out
    tune("second", data)
    assert_same(last("first"), last("second"))


def test_a_resume_is_exact_without_the_starting_model(tune, train, no_decoding):
    corpus("mine.jsonl", styled, part=slice(3))
    corpus("general.jsonl", str.upper, part=slice(3, None))
    data = ["data.train={mine:mine.jsonl,general:general.jsonl}", "data.shares={general:0.25}", "cache.enabled=false"]
    assert re.search("transcribes [123] clips", tune("whole", *data).err)  # of the 21, only those that are drawn
    tune("run", *data, "trainer.stop_at=2")
    corpus("general.jsonl", styled, part=slice(3, None))
    tune("reference", *data)
    corpus("general.jsonl", str.upper, part=slice(3, None))
    shutil.rmtree("start")
    no_decoding()
    train("resume=run", "cache.enabled=false")
    assert_same(last("run"), last("whole"))
    assert losses("run")[0] == losses("reference")[0]


@pytest.mark.parametrize("change", [["data.restyle=true"], ["data.restyle=true", "data.train=lower.jsonl"]])
def test_a_resume_takes_new_styles_from_the_starting_model(tune, train, change):
    corpus("lower.jsonl", str.lower)
    tune("run", "data.train=capitals.jsonl", "data.restyle=false", "data.batch_size=8", "trainer.stop_at=3")
    shutil.copytree("run", "reference")
    Path("start").rename("away")
    assert "data.restyle=false" in train("resume=run", *change, status=1).err
    Path("away").rename("start")
    train("resume=run", *change)
    train("resume=reference", "data.train=styled.jsonl")
    assert_same(last("run"), last("reference"))


def test_the_style_is_stored_without_words_and_never_exported(tune, script):
    tune("run", "data.train=capitals.jsonl")
    patterns = gzip.decompress((checkpoint("run", 4) / PATTERNS).read_bytes()).decode().lower()
    assert "1w, 0w 0w!" in patterns
    assert not any(word in patterns for word in ("do", "re", "mi", "so", "la"))
    script("export", "run", "--out", "out", "--format", "frostline")
    assert not list(Path("out").rglob(PATTERNS))


def test_random_weights_have_no_style_to_copy(smoke, train, no_decoding):
    no_decoding()
    assert "restyled" not in smoke("trainer.stop_at=1", "hydra.run.dir=run").out
    assert "restyled" not in train("resume=run", "trainer.stop_at=2").out


def train_in(folder, arguments):
    os.chdir(folder)
    os.environ["RANK"] = str(current_shard().rank)
    run_in_process(*arguments)


def test_two_ranks_find_the_style_that_one_finds(tune, tmp_path):
    tune("one", "data.train=capitals.jsonl")
    more = ["data.train=capitals.jsonl", "cache.enabled=false", "wandb.mode=disabled", "hydra.run.dir=two"]
    on_two_ranks(train_in, tmp_path, [*SETTINGS, *more])
    assert (checkpoint("two", 4) / PATTERNS).read_bytes() == (checkpoint("one", 4) / PATTERNS).read_bytes()
