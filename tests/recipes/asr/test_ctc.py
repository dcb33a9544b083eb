import json
from pathlib import Path

import pytest
import soundfile
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import Wav2Vec2CTCTokenizer

from frostline.core import Shard, read_weights
from frostline.recipes.asr.ctc.labels import Labels, plain_text
from frostline.recipes.asr.ctc.publishing import letter_files
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.recipe import RECIPE
from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrModelConfig
from frostline.recipes.common.schema import TokenizerConfig
from frostline.recipes.common.text import vocabulary
from frostline.recipes.common.text.tokenizer import train_tokenizer

from clips import manifest, tone, write
from commands import SMALL_CONFORMER, checkpoint, lines, results
from toy import assert_same, changed

FINETUNE = ["+experiment=asr/finetune", "data=smoke", "trainer.epochs=1"]


@pytest.fixture
def pretrain(train):
    base = ["+experiment=asr/pretrain", *SMALL_CONFORMER, "data=smoke", "trainer.epochs=1"]
    return lambda *arguments, **options: train(*base, *arguments, **options)


def task_for(model, batch_size=4):
    task = RECIPE.build(AsrConfig(model=model, data=AsrDataConfig("smoke", batch_size=batch_size)), None)
    task.model.eval()
    return task


def test_the_conformer_learns_the_tones_from_scratch(pretrain):
    pretrain(
        "tokenizer.model=wordlevel",
        "trainer.epochs=25",
        "schedule.warmup=5",
        "optim.lr=1e-2",
        "data.batch_size=4",
        "data.augment=false",
        "hydra.run.dir=run",
    )
    assert results("run")["before"] is None
    assert results("run")["after"]["test"]["wer"] < 30


def test_a_clip_gives_the_same_result_in_any_batch():
    sizes = AsrModelConfig("conformer", family="conformer", mels=23, dim=16, layers=2, heads=2, kernel=7)
    together, alone = task_for(sizes, 7), task_for(sizes, 1)
    alone.model.load_state_dict(together.model.state_dict())
    (batch,), singles = together.batches("test", Shard(), 0, 0), list(alone.batches("test", Shard(), 0, 0))
    logits, frames = together.network.logits(batch)
    for example, length in zip(batch.examples, frames, strict=True):
        assert [together.network.has_frames(example.clip.frames, n) for n in (length, length + 1)] == [True, False]
    for row, length, single in zip(logits, frames, singles, strict=True):
        torch.testing.assert_close(row[:length], alone.network.logits(single)[0][0])
    torch.testing.assert_close(together.loss(batch)[0], sum(alone.loss(single)[0] for single in singles))


def test_fine_tuning_keeps_the_model_the_tokenizer_and_the_frozen_encoder(pretrain, train):
    pretrain("tokenizer.model=unigram", "tokenizer.vocab_size=18", "hydra.run.dir=base")
    train(*FINETUNE, "init=base", "+freeze=encoder", "hydra.run.dir=run")
    assert changed(read_weights("base"), read_weights("run")) == {"head.weight", "head.bias"}
    assert len({file.read_bytes() for file in Path().glob("*/checkpoints/*/tokenizer.json")}) == 1
    assert results("run")["before"] == results("base")["after"]
    assert "init=" in train(*FINETUNE, "+freeze=encoder", status=1).err
    assert "Parts: encoder, head" in train(*FINETUNE, "init=base", "+freeze=decoder", status=1).err


def test_another_tokenizer_of_the_same_size_needs_a_fresh_head(pretrain, train, average):
    pretrain("hydra.run.dir=base")
    content = json.loads((checkpoint("base", 2) / "tokenizer.json").read_text())
    vocab = content["model"]["vocab"]
    vocab["a"], vocab["o"] = vocab["o"], vocab["a"]
    Path("other.json").write_text(json.dumps(content))
    swapped = [*FINETUNE, "init=base", "tokenizer.path=other.json"]
    assert "'keymap.skip=[head]'" in train(*swapped, status=1).err
    assert "another tokenizer" in train("resume=base", "tokenizer.path=other.json", "trainer.epochs=2", status=1).err
    train(*swapped, "keymap.skip=[head]", "+freeze=encoder", "hydra.run.dir=run")
    assert "different tokenizers" in average("run=[base,run]", "merge=soup", status=1).err
    average("run=run", "merge=wise", "hydra.run.dir=blend")
    assert_same(read_weights("blend"), read_weights("run"))


def test_a_new_tokenizer_sizes_the_fresh_head(pretrain, train):
    pretrain("hydra.run.dir=base")
    done = train(*FINETUNE, "init=base", "tokenizer.vocab_size=500", "keymap.skip=[head]", "hydra.run.dir=run")
    size = Tokenizer.from_file(str(checkpoint("run", 6) / "tokenizer.json")).get_vocab_size()
    assert f"{size} tokens, not 500" in done.err
    assert len(read_weights("run")["head.bias"]) == size + 1


def test_a_resume_is_exact_and_never_retrains_the_tokenizer(pretrain, train, monkeypatch):
    tokenizer = ["tokenizer.model=bpe", "tokenizer.vocab_size=20"]
    pretrain(
        *tokenizer,
        "average=window",
        "average.window=2",
        "trainer.epochs=3",
        "trainer.save_every=1",
        "hydra.run.dir=whole",
    )
    monkeypatch.setattr(vocabulary, "train_tokenizer", None)
    train(f"resume={checkpoint('whole', 3)}", "hydra.run.dir=run")
    for file in ("weights.safetensors", "average.safetensors"):
        assert_same(*(load_file(checkpoint(run, 6) / file) for run in ("run", "whole")))
    assert results("run")["candidates"] == results("whole")["candidates"]


def test_a_clip_too_short_for_its_text_is_skipped_in_training_and_still_scored(pretrain):
    # 0.1 s and its margins make 8 frames, and a double letter needs one between.
    splits = ("train", "valid", "test")
    for split in splits:
        rows = [(f"{split}-{text}.wav", text) for text in ("abcdefgh", "abcdefgg", "abcdefghi")]
        for file, _ in rows:
            soundfile.write(file, torch.randn(1600).numpy() / 9, 16000)
        manifest(f"{split}.jsonl", *rows)
    done = pretrain(*(f"data.{split}={split}.jsonl" for split in splits), "hydra.run.dir=run")
    assert "train.jsonl:2" in done.err
    assert results("run")["data"]["train"] == {"used": 1, "skipped": 2}
    assert (results("run")["skipped_steps"], len(lines("run/predictions/test.jsonl"))) == (0, 3)


@pytest.mark.parametrize(
    ("argument", "message"),
    [("model.heads=5", "multiple"), ("model.kernel=4", "odd"), ("model=whisper_tiny", "size of the Conformer")],
)
def test_bad_sizes(pretrain, argument, message):
    assert message in pretrain(argument, status=1).err


def test_targets_keep_apostrophes():
    assert plain_text("L’été, 'dit-il' [rire]") == "l'été dit il"


def test_init_brings_its_model_under_resume_auto_and_refuses_other_heads(pretrain, train):
    pretrain("hydra.run.dir=base")
    train(*FINETUNE, "init=base", "resume=auto", "hydra.run.dir=run")
    assert results("run")["before"] == results("base")["after"]
    assert "model.heads=2" in train(*FINETUNE, "init=base", "model.heads=4", status=1).err
    torch.save(read_weights("base"), "bare.pt")
    assert "without its tokenizer" in train(*FINETUNE, *SMALL_CONFORMER, "init=bare.pt", status=1).err


def test_bpe_dropout_is_on_in_training_and_off_in_evaluation():
    sizes = AsrModelConfig("conformer", family="conformer", mels=8, dim=8, layers=1, heads=1, kernel=3)
    tokenizer = TokenizerConfig("bpe", 24, options={"dropout": 0.5})
    task = RECIPE.build(AsrConfig(model=sizes, data=AsrDataConfig("smoke"), tokenizer=tokenizer), None)
    batch = next(iter(task.batches("train", Shard(), 0, 0)))
    assert len({task.loss(batch)[1] for _ in range(20)}) > 1
    task.model.eval()
    assert len({task.loss(batch)[1] for _ in range(20)}) == 1


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ("char", "bpe", "wordpiece", "unigram", "wordlevel")),
        ("bpe", {"end_of_word_suffix": "</w>"}),
    ],
)
def test_any_tokenizer_grows_and_decodes_alike_in_transformers(tmp_path, kind, options):
    old = Labels(train_tokenizer(["the cat's hat", "that cat"] * 3, kind, 24, options=options))
    text = "été čaš the кот"
    stored = old.grown([text]).vocabulary.saved.to_str()
    new = Labels(Tokenizer.from_str(stored))
    assert (new.blank, new.encode("that cat")) == (old.blank, old.encode("that cat"))
    assert old.tokens.items() < new.tokens.items()
    for labels, words in ((old, "that cat's hat"), (new, text)):
        path = [label for token in labels.encode(words) for label in (token, token, labels.blank)]
        for name, content in letter_files(labels).items():
            write(tmp_path / name, json.dumps(content))
        assert labels.decode(path) == Wav2Vec2CTCTokenizer.from_pretrained(tmp_path).decode(path) == words


def test_the_head_of_a_run_grows_for_new_letters(pretrain, train):
    pretrain("hydra.run.dir=base")
    tone("a.wav")
    data = [f"data.train={manifest('m.jsonl', ('a.wav', 'ré ж'))}", "optim.lr=1e-12"]
    data += [f"data.{split}={smoke.corpus() / split}.jsonl" for split in ("valid", "test")]
    assert "cannot spell" not in train(*FINETUNE, "init=base", *data, "hydra.run.dir=run").err
    old, new = (read_weights(run)["head.weight"] for run in ("base", "run"))
    assert len(new) == len(old) + 2
    torch.testing.assert_close(new[: len(old)], old)
    assert results("run")["before"]["test"] == results("base")["after"]["test"]
