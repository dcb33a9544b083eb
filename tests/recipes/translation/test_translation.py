import functools
import gzip
import http.server
import json
import re
import shutil
import threading
from pathlib import Path

import pytest
import torch
import yaml
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, T5Config, T5ForConditionalGeneration

from frostline.core import InputError, Shard, read_weights
from frostline.recipes.common.data import demo
from frostline.recipes.common.text.tokenizer import train_tokenizer
from frostline.recipes.translation import search
from frostline.recipes.translation.batches import by_tokens
from frostline.recipes.translation.data import ding, smoke as smoke_data
from frostline.recipes.translation.data.pairs import read_pairs
from frostline.recipes.translation.recipe import RECIPE
from frostline.recipes.translation.schema import TranslationConfig, TranslationDataConfig, TranslationModelConfig
from frostline.recipes.translation.scoring import Bleu

from clips import write
from commands import lines, results, run_python, saved_steps
from toy import changed

PAIRS = [('"Hello," he said.', "„Hallo“, sagte er."), ("NA", "007"), ("Crème; brûlée", "süß")]


@pytest.fixture
def smoke(script):
    return functools.partial(script, "translation/train", "+experiment=translation/smoke")


def two_files(name, pairs, encode=str.encode):
    for side, code in enumerate(("en", "de")):
        write(f"{name}.{code}", encode("".join(f"{pair[side]}\n" for pair in pairs)))
    return f"[{name}.en,{name}.de]"


def read(given, **options):
    return [(pair.source, pair.target) for pair in read_pairs(given, **options).examples]


def small_t5(folder, **settings):
    texts = [(smoke_data.corpus() / f"train.{code}").read_text("utf-8") for code in ("en", "de")]
    tokenizer = train_tokenizer(
        [*" ".join(texts).split("\n"), "translate English to German:"], "bpe", 70, ["<pad>", "</s>"]
    )
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
    T5ForConditionalGeneration(T5Config(vocab_size=70, **sizes, **settings)).save_pretrained(folder)
    tokenizer.save(f"{folder}/tokenizer.json")


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.rstrip().encode()),
        lambda text: (text + "\n" * ("NA" in text)).encode(),
    ],
)
def test_two_files_as_people_save_them(train, encode):
    two_files("a", PAIRS, encode)
    assert read(["a.en", "a.de"]) == PAIRS


def test_only_a_line_feed_ends_a_line(train):
    pairs = [(f"a{mark}b", "c") for mark in "\r\x0b\x0c\x1c\x85\u2028\u2029\t"]
    two_files("a", pairs)
    assert read(["a.en", "a.de"]) == pairs


def test_tables(train):
    plain = "".join(f"{source}\t{target}\n" for source, target in PAIRS)
    nested = "".join(json.dumps({"id": 1, "translation": {"de": de, "en": en}}) + "\n" for en, de in PAIRS)
    assert read(write("a.tsv", plain)) == read(write("b.tsv", f"Title\n\n Source \tTARGET\n{plain}")) == PAIRS
    assert read(write("a.jsonl", nested), wanted=("en", None)) == PAIRS
    words = [("dog", "Hund"), ("it", "es"), ("translation", "Übersetzung")]
    assert read(write("c.tsv", "".join(f"{en}\t{de}\n" for en, de in words))) == words
    assert read(write("b.jsonl", '{"en": "a", "de": "b"}\n{"de": "d", "en": "c"}')) == [("a", "b"), ("c", "d")]
    file = write("a.csv", "id,English,German,French\n1,one,eins,un\n")
    assert read(file, wanted=("fr", "de")) == [("un", "eins")]
    assert read(file, columns=["id", "French"]) == [("1", "un")]
    with pytest.raises(InputError, match=r"choose two with data\.source_language"):
        read(file)


def test_files_that_do_not_line_up(smoke):
    write("a.en", "a\nb\nc\n")
    write("a.de", "a\nb\nc\nd\n")
    message = smoke("data.train=[a.en,a.de]", status=1).err
    assert "a.en has 3 lines" in message
    assert "a.de has 4" in message
    swapped = f"data.test=[{smoke_data.corpus()}/test.de,{smoke_data.corpus()}/test.en]"
    assert "Give the source first" in smoke(swapped, status=1).err


def test_empty_and_long_pairs_are_counted_and_every_line_is_translated(smoke, script):
    long = "one two three. " * 12
    given = two_files(
        "é", [("one", "eins"), ("", "zwei"), ("three", " "), ("two\tsix", "zwei\u2028sechs"), (long, "eins")]
    )
    valid = two_files("v", [("", "vier"), (f"six {long}", "sechs")])
    done = smoke(f"data.train={given}", f"data.valid={valid}", "model.max_length=16", "hydra.run.dir=run")
    assert results("run")["data"] == {"train": {"used": 2, "skipped": 3}, "valid": {"used": 1, "skipped": 1}}
    for text in ("é.en:2: the source is empty", "é.de:3: the target is empty", "1 train pairs are over", "in pieces"):
        assert text in done.err
    shutil.rmtree("run")
    smoke(f"data.valid={given}", "model.max_length=16", "hydra.run.dir=run")
    written = {row["id"]: row["hypothesis"] for row in lines("run/predictions/valid.jsonl")}
    done = script("translation/translate", "run=run", "input=é.en")
    assert re.search(r"in pieces: \S*é\.en:5\n", done.err)
    out = done.out.split("\n")
    assert [out[n] for n in (0, 1, 3, 4, 5)] == [written["é.en:1"], "", written["é.en:4"], written["é.en:5"], ""]
    pieces = search.pieces(long, lambda text: len(text) < 50)
    assert (" ".join(pieces), {piece[-6:] for piece in pieces}) == (long.strip(), {"three."})
    assert written["é.en:5"].count(".") > 1


def test_scores_equal_the_sacrebleu_command(train):
    references = [
        "Der Bär ☃ aß „viel“ Honig, sagt man.",
        "Ein  zweiter\tSatz steht hier.",
        "Und noch einer, der dritte.",
    ]
    hypotheses = [references[0], "Ein anderer Satz steht da.", ""]
    write("ref", "\n".join(references) + "\n")
    write("hyp", "\n".join(hypotheses) + "\n")
    bleu, chrf = json.loads(run_python("-m", "sacrebleu", "ref", "-i", "hyp", "-m", "bleu", "chrf", "-w", "6").out)
    scorer = Bleu("de")
    rows = [{"reference": one, "hypothesis": other} for one, other in zip(references, hypotheses, strict=True)]
    halves = [scorer.totals(rows[:1]), scorer.totals(rows[1:])]
    found = scorer.scores({key: halves[0][key] + halves[1][key] for key in halves[0]})
    assert found == pytest.approx({"bleu": bleu["score"], "chrf": chrf["score"]}, abs=1e-5)
    assert scorer.annotations()["signature"] == {"bleu": bleu["signature"], "chrf": chrf["signature"]}


def test_batches_keep_to_their_tokens_and_their_number():
    lengths = torch.randint(1, 40, (300,)).tolist()
    first, second = (by_tokens(lengths, 100, 16, seed) for seed in "ab")
    assert sorted(place for batch in first for place in batch) == list(range(300))
    assert all(len(batch) <= 16 and len(batch) * max(lengths[n] for n in batch) <= 100 for batch in first)
    assert len(first) == len(second)
    assert first != second


@pytest.mark.parametrize("family", ["transformer", "t5"])
def test_the_smoothed_loss_is_that_of_torch(train, family):
    small_t5("t5")
    sizes = {"dim": 16, "layers": 2, "heads": 2, "ffn": 16} if family == "transformer" else {}
    model = TranslationModelConfig(family, family=family, label_smoothing=0.2, **sizes)
    task = RECIPE.build(TranslationConfig(model=model, data=TranslationDataConfig("smoke")), None)
    task.model.eval()
    (batch,) = task.batches("test", Shard(), 0, 0)
    expected = 0
    for pair in batch.examples:
        labels = torch.tensor([task.network.target_ids(pair.target)])
        logits = task.model(torch.tensor([task.network.source_ids(pair.source)]), labels=labels).logits
        expected += torch.nn.functional.cross_entropy(logits[0], labels[0], reduction="sum", label_smoothing=0.2)
    torch.testing.assert_close(task.loss(batch)[0], expected)


def test_it_learns_and_higher_is_better_everywhere(smoke, script):
    settings = [
        "trainer.epochs=40",
        "trainer.save_every=80",
        "model.dropout=0",
        "trainer.keep_last=1",
        "trainer.keep_best=2",
    ]
    out = smoke("-m", *settings, "optim.lr=1e-9,5e-3", "hydra.sweep.dir=sweep").out
    assert "Best on valid: sweep/1/" in out
    found = results("sweep/1")
    assert found["after"]["test"]["bleu"] > 40
    assert found["signature"]["bleu"].startswith("nrefs:1|")
    scores = {row["step"]: row["valid/bleu"] for row in lines("sweep/1/metrics.jsonl") if "valid/bleu" in row}
    assert set(saved_steps("sweep/1")) == {240, *sorted(scores, key=lambda step: (scores[step], step))[-2:]}
    script("translation/average", "run=sweep/1", "merge=best", "merge.k=1", "hydra.run.dir=best")
    assert results("best")["after"]["valid"]["bleu"] == max(scores.values())
    script("translation/average", "run=sweep", "merge=soup", "hydra.run.dir=soup")
    assert results("soup")["after"]["valid"]["bleu"] >= found["after"]["valid"]["bleu"]
    script("report", "sweep")
    assert "run 1, with BLEU" in Path("report.html").read_text()

    for size in (1, 13):
        script(
            "translation/evaluate",
            "run=sweep/1",
            "decode.beams=3",
            f"data.batch_size={size}",
            f"hydra.run.dir=beams{size}",
        )
    assert lines("beams1/predictions/test.jsonl") == lines("beams13/predictions/test.jsonl")
    script("export", "best", "--out", "model")
    assert len(script("translation/translate", "run=model", f"input={write('a', 'one two six.')}").out.split()) > 1


def test_t5_with_its_tied_embedding_and_its_export(train, script):
    small_t5("t5")
    t5 = functools.partial(
        script, "translation/train", "model=t5_small", "model.name=t5", "data=smoke", "model.max_length=32"
    )
    assert "freeze.tied=freeze" in t5("freeze.patterns=[encoder]", status=1).err
    assert "not wholly frozen" in t5("+freeze=encoder", "freeze.tied=train", "dry_run=true").out
    write("a.tsv", "a\tb\nc\td\n")
    assert "data.source_language=en" in t5("data.train=a.tsv", status=1).err
    out = t5(
        "+freeze=encoder",
        "optim.lr=3e-2",
        "schedule.warmup=0",
        "trainer.epochs=6",
        "decode.beams=2",
        "trainer.save_every=99",
        "hydra.run.dir=run",
    ).out
    assert "= lm_head.weight (frozen)" in out
    assert "prefix 'translate English to German: '" in out
    assert all(name.startswith("decoder.") for name in changed(read_weights("t5"), read_weights("run")))

    script("export", "run", "--out", "model")
    tokenizer, model = AutoTokenizer.from_pretrained("model"), AutoModelForSeq2SeqLM.from_pretrained("model")
    rows = lines("run/predictions/test.jsonl")
    for row in rows:
        inputs = tokenizer(f"translate English to German: {row['source']}", return_tensors="pt")
        assert (
            " ".join(tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True).split())
            == row["hypothesis"]
        )
    write("input", "".join(f"{row['source']}\n" for row in rows))
    again = script("translation/translate", "run=model", "input=input", "model.max_length=32")
    assert again.out.splitlines() == [row["hypothesis"] for row in rows]


def test_another_tokenizer_and_bpe_dropout(smoke, script):
    assert "not repeatable" in smoke("tokenizer.options.dropout=0.2", "trainer.max_steps=2", "hydra.run.dir=run").err
    tune = functools.partial(script, "translation/train", "+experiment=translation/finetune", "data=smoke", "init=run")
    assert "tokenizer.options.dropout changes" in tune("+freeze=encoder", "trainer.max_steps=1").out
    other = f"data.train={two_files('other', PAIRS)}"
    assert "not repeatable" in tune("tokenizer.options.dropout=0.3", "dry_run=true").err
    way_out = ["tokenizer.model=bpe", "keymap.skip=[embeddings]"]
    refusal = tune(other, status=1).err
    assert all(text in refusal for text in ["letters that the tokenizer lacks", *way_out])
    tune(other, *way_out, "dry_run=true")
    assert "trained on en to de, and this is de to en" in tune("data.source_language=de", "dry_run=true").err
    assert "keymap.skip=[embeddings]" in tune("tokenizer.model=char", status=1).err


def test_weights_translate_only_the_pairs_that_they_have_learned(smoke, script):
    translate = functools.partial(script, "translation/translate", f"input={write('a', 'one ☃')}")
    french = ["data.source_language=en", "data.target_language=fr"]
    smoke("trainer.max_steps=1", "hydra.run.dir=run")
    assert re.search(r"the tokenizer lacks: \S*a:1\n", translate("run=run").err)
    assert "trained on en to de, and this is en to fr" in translate("run=run", *french, status=1).err
    small_t5("t5", task_specific_params={"translation_en_to_fr": {}})
    t5 = ["model=t5_small", "model.name=t5", "model.max_length=32"]
    assert "trained on en to fr" in translate(*t5, "data.target_language=de", status=1).err
    script("translation/train", *t5, "data=smoke", "trainer.max_steps=1", "hydra.run.dir=tuned")
    translate("run=tuned")
    translate("run=tuned", *french)
    assert "overflows" in script("translation/train", *t5, "data=smoke", "trainer.precision=fp16", status=1).err


def test_weights_without_their_tokenizer_are_refused(smoke):
    smoke("trainer.max_steps=1", "hydra.run.dir=run")
    torch.save(dict(read_weights("run")), "bare.pt")
    assert "without its tokenizer" in smoke("init=bare.pt", status=1).err
    for way_out in ("tokenizer.path=run", "keymap.skip=[embeddings]"):
        smoke("init=bare.pt", way_out, "dry_run=true")


def test_the_demo_corpus_from_its_makers(tmp_path, monkeypatch):
    entries = ["# Kommentar :: This is a comment.", "Haus {n} | Das ist gut. [ugs.]; Anders. :: house | That is good."]
    entries += ["Eins zwei drei. | Zu viele Teile hier. :: One two three.", "Er/Sie ist da. :: He/She is here."]
    write(tmp_path / "d.gz", gzip.compress("\n".join(entries).encode()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(ding, "ADDRESS", f"http://127.0.0.1:{server.server_port}/d.gz")
        monkeypatch.setattr(demo, "SYSTEM_ROOT", tmp_path)
        for name, value in {"PATH": "", "no_proxy": "127.0.0.1", "XDG_CACHE_HOME": str(tmp_path)}.items():
            monkeypatch.setenv(name, value)
        folder = ding.corpus()
        server.shutdown()
    assert ["".join(file.read_text() for file in folder.glob(f"*.{code}")) for code in ("en", "de")] == [
        "That is good.\n",
        "Das ist gut.\n",
    ]


@pytest.mark.hub
def test_t5_small_translates_as_transformers_does(hub, script):
    folder, text = hub("google-t5/t5-small"), "A man's dog  runs, and barks."
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokens = model.generate(**tokenizer(f"translate English to French: {text}", return_tensors="pt"), max_length=99)
    pair = ["data.source_language=English", "data.target_language=fr"]
    done = script("translation/translate", "model=t5_small", f"input={write('a', text)}", *pair)
    assert done.out == tokenizer.decode(tokens[0], skip_special_tokens=True) + "\n"


def test_the_demos_settings_are_the_default_and_never_reach_other_data_or_models(script):
    def settings(*arguments):
        config = yaml.safe_load(script("translation/train", *arguments, "--cfg", "job", "--resolve").out)
        keys = [("model", "lr"), ("data", "batch_tokens"), ("schedule", "warmup"), ("trainer", "epochs")]
        return config["model"]["family"], *(config[section][key] for section, key in keys)

    assert settings() == settings("+experiment=translation/adapt") == ("t5", 1e-3, 512, 10, 1)
    general = settings("data=ding_en_de")
    assert settings("data.train=[a.en,a.de]") == general != settings()
    assert settings("model=transformer_small") == ("transformer", 1.5e-3, *general[2:])
