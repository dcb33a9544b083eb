import functools
import json
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from frostline.core import InputError, save_checkpoint
from frostline.recipes.common.text.tokenizer import OPTIONS, train_tokenizer, without_dropout
from frostline.recipes.common.text.vocabulary import Vocabulary
from frostline.tools import cli

from commands import run_in_process

WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog", "and", "l'été", "vient", "très", "vite"]
TEXTS = [" ".join(WORDS[start:] + WORDS[:start]) for start in range(10)]
tool = functools.partial(run_in_process, "train-tokenizer", command=cli.main)


@pytest.mark.parametrize(
    ("kind", "options", "model"),
    [
        ("bpe", {}, models.BPE),
        ("bpe", {"continuing_subword_prefix": "@@"}, models.BPE),
        ("bpe", {"end_of_word_suffix": "</w>", "min_frequency": 2}, models.BPE),
        ("wordpiece", {}, models.WordPiece),
        ("unigram", {"max_piece_length": 4}, models.Unigram),
        ("wordlevel", {"unk_token": "[?]"}, models.WordLevel),
        ("char", {}, models.BPE),
    ],
)
def test_each_kind_round_trips_and_marks_what_it_never_saw(kind, options, model):
    tokenizer = train_tokenizer(TEXTS, kind, 70, ["<s>", "</s>"], options)
    assert isinstance(tokenizer.model, model)
    assert tokenizer.get_vocab_size() <= 70
    assert [tokenizer.token_to_id(token) for token in ("<s>", "</s>")] == [0, 1]
    assert [tokenizer.decode(tokenizer.encode(text).ids) for text in TEXTS] == TEXTS
    assert tokenizer.token_to_id(options.get("unk_token", "<unk>")) in tokenizer.encode("the ☃").ids
    assert (len(tokenizer.encode(TEXTS[0])) == len(TEXTS[0])) == (kind == "char")


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_byte_fallback_spells_anything(kind):
    tokenizer = train_tokenizer(TEXTS, kind, 320, options={"byte_fallback": True})
    assert tokenizer.decode(tokenizer.encode("the ☃").ids) == "the ☃"


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_size_that_the_text_cannot_meet_names_the_bound(kind, caplog):
    reached = train_tokenizer(TEXTS, kind, 500).get_vocab_size()
    assert f"{reached} tokens, not 500" in caplog.text
    with pytest.raises(InputError, match="Use at least") as error:
        train_tokenizer(TEXTS, kind, 1 if kind == "wordlevel" else 5)
    least = int(str(error.value).rstrip(".").split()[-1])
    assert train_tokenizer(TEXTS, kind, least).get_vocab_size() == least
    with pytest.raises(InputError, match="no text"):
        train_tokenizer([" "], kind, 50)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("wordpiece", {"dropout": 0.1}, "wordpiece tokenizer has no option 'dropout'"),
        ("bpe", {"min_frequncy": 1}, "Did you mean 'min_frequency'"),
        ("bpe", {"dropout": 2}, "dropout must be"),
        ("unigram", {"shrinking_factor": 1}, "shrinking_factor must be"),
        ("sentencepiece", {}, "must be one of"),
    ],
)
def test_options_that_do_not_fit_are_refused_by_name(kind, options, message):
    with pytest.raises(InputError, match=message):
        train_tokenizer(TEXTS, kind, 60, options=options)


def test_retraining_keeps_the_settings(tmp_path):
    base = Tokenizer(models.BPE(dropout=0.5, unk_token="[UNK]", continuing_subword_prefix="##"))
    base.normalizer, base.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.WhitespaceSplit()
    base.decoder = decoders.WordPiece()
    base.train_from_iterator(["zzz yyy"], trainers.BpeTrainer(special_tokens=["[UNK]"], continuing_subword_prefix="##"))
    base.add_special_tokens(["[END]"])
    base.post_processor = processors.TemplateProcessing(
        "$A [END]", special_tokens=[("[END]", base.token_to_id("[END]"))]
    )
    base.save(file := str(tmp_path / "tokenizer.json"))
    (tmp_path / "text.txt").write_text("\n".join(TEXTS), "utf-8")
    tool(tmp_path / "text.txt", "--from", file, "--vocab-size", 80, "--out", file)
    new = Tokenizer.from_file(file)
    assert (new.model.dropout, new.model.unk_token, new.model.continuing_subword_prefix) == (0.5, "[UNK]", "##")
    assert (new.get_vocab_size(), new.token_to_id("zzz")) == (80, None)
    assert [new.id_to_token(number) for number in new.encode("A ☃").ids] == ["a", "[UNK]", "[END]"]
    assert len({tuple(new.encode(TEXTS[0]).ids) for _ in range(20)}) > 1
    steady = without_dropout(new)
    assert len({tuple(steady.encode(TEXTS[0]).ids) for _ in range(20)}) == 1
    with pytest.raises(InputError, match="cannot be retrained as unigram"):
        train_tokenizer(TEXTS, "unigram", 80, base=new)


@pytest.mark.parametrize("kind", OPTIONS)
def test_any_kind_can_be_retrained(kind):
    new = train_tokenizer(TEXTS, None, 70, base=train_tokenizer(["zzz yyy"], kind, 20, options={"unk_token": "?!"}))
    assert new.decode(new.encode(TEXTS[0]).ids) == TEXTS[0]
    assert new.token_to_id("?!") in new.encode("☃").ids


def test_a_byte_level_tokenizer_keeps_all_bytes():
    base = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")]))
    base.pre_tokenizer, base.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    new = train_tokenizer(TEXTS, None, 300, base=base)
    assert new.decode(new.encode("the ☃").ids) == "the ☃"


def test_a_rare_letter_does_not_rule_a_tokenizer_out_and_a_common_one_does():
    vocabulary = Vocabulary(train_tokenizer(TEXTS, "char", None))
    vocabulary.check_alphabet(["\u0153 ☃☃☃ " + " ".join(TEXTS)] * 10, "")
    with pytest.raises(InputError, match="\u0159"):
        vocabulary.check_alphabet([f"\u0159 {text}" for text in TEXTS], "")


def test_the_tool_reads_text_and_manifests_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_bytes("\r\n\r\n".join(TEXTS).encode("utf-16"))
    Path("b.jsonl").write_text("".join(json.dumps({"audio_filepath": "x", "Text": text}) + "\n" for text in TEXTS))
    for name in ("a.txt", "b.jsonl"):
        tool(name, "--model", "bpe", "--vocab-size", 50, "--options", "min_frequency=2", "--out", f"{name}.json")
    assert Path("a.txt.json").read_bytes() == Path("b.jsonl.json").read_bytes()
    for content, message in [(b"", "c.txt is empty"), ("ok\nпривет".encode("cp1251"), "c.txt: the text is not")]:
        Path("c.txt").write_bytes(content)
        assert message in tool("c.txt", "--out", "c.json", status=1).err


def test_the_tool_never_writes_into_a_checkpoint(tmp_path):
    content = train_tokenizer(["zzz yyy"], "bpe", 20).to_str().encode()
    file = (
        save_checkpoint(tmp_path / "saved", torch.nn.Linear(1, 1), files={"tokenizer.json": content}) / "tokenizer.json"
    )
    (tmp_path / "text.txt").write_text("zy yz")
    assert "inside a checkpoint" in tool(tmp_path / "text.txt", "--from", file, "--out", file, status=1).err
    assert file.read_bytes() == content
