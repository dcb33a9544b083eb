import json
import random
import re
from collections import Counter
from pathlib import Path

import pyarrow
import pytest
import torch
import transformers
from pyarrow import parquet

from frostline.core import read_weights
from frostline.recipes.classification.corpus import load_texts
from frostline.recipes.common.schema import DataConfig
from frostline.recipes.common.scoring import Accuracy
from frostline.recipes.common.text.tokenizer import train_tokenizer

from clips import write
from commands import checkpoint, hypotheses, lines, results
from encoders import encoder_folder
from toy import changed


@pytest.fixture
def run(script):
    base = encoder_folder("base")
    return lambda *arguments, **options: script("classification/train", f"model.name={base}", *arguments, **options)


def test_it_learns_and_its_export_gives_the_same_labels(run, script):
    done = run(
        "optim.lr=1e-2",
        "model.head_lr=3e-5",
        "trainer.epochs=6",
        "data.batch_size=8",
        "trainer.validate_every=999",
        "hydra.run.dir=run",
    )
    assert "generated" in done.err
    assert "The head is new" in done.err
    assert results("run")["after"]["test"]["accuracy"] > 90
    wanted = hypotheses("run")
    script("export", "run", "--out", "model")
    theirs = transformers.pipeline("text-classification", "model", device="cpu")(list(wanted))
    assert [found["label"] for found in theirs] == list(wanted.values())
    texts = write("texts.txt", "\n".join(["", *wanted]))
    for source in ("run", "model"):
        blank, *ours = script("classification/predict", f"run={source}", f"input={texts}").out.splitlines()
        assert [blank, *(line.split("\t")[0] for line in ours)] == ["", *wanted.values()]
        assert [float(line.split("\t")[1]) for line in ours] == pytest.approx(
            [one["score"] for one in theirs], abs=1e-4
        )
    assert "run is better" in script("compare", "run").out
    script("classification/average", "run=run", "merge.k=2")
    write("new.csv", "Sentence;Intent\nhello;pay\nhelp;cancl\n")
    assert (
        "new.csv:3: 'cancl'. Did you mean 'cancel'?"
        in script("classification/evaluate", "run=run", "data.test=new.csv", status=1).err
    )


@pytest.mark.parametrize("kind", ["Bert", "DistilBert", "Roberta"])
def test_the_cache_serves_the_lower_layers(script, kind):
    settings = [f"model.name={encoder_folder('base', kind)}", "+freeze=encoder", "freeze.keep=[encoder.layers.-1]"]
    settings += ["trainer.max_steps=8", "groups=layer_decay", "optim=sgd"]
    assert "up to the end of encoder.layers.0" in script("classification/train", *settings, "hydra.run.dir=on").out
    script("classification/train", *settings, "cache.enabled=false", "hydra.run.dir=off")
    on, off = ([row["train/loss"] for row in lines(f"{name}/metrics.jsonl")] for name in ("on", "off"))
    assert on == pytest.approx(off, abs=1e-5)


def test_with_adapters_the_new_head_trains_too_also_after_a_resume(run, script):
    run("+adapter=lora", "trainer.stop_at=2", "trainer.max_steps=4", "hydra.run.dir=run")
    script("classification/train", "resume=run")
    moved = changed(*(read_weights(checkpoint("run", step)) for step in (2, 4)))
    assert {name for name in moved if "lora" not in name} == {"classifier.weight", "classifier.bias"} != moved
    assert "most often confused" in Path(script("report", "run").out.strip()).read_text()
    for layout in ("peft", "transformers"):
        script("export", "run", "--out", layout, "--format", layout)
    example = Path("peft/README.md").read_text().partition('folder"\n')[2].partition("```")[0]
    exec(example.replace("path/to/the/starting/model", "base"), found := {"FOLDER": "peft"})
    merged = transformers.AutoModelForSequenceClassification.from_pretrained("transformers")
    torch.testing.assert_close(
        *(model.eval()(input_ids=torch.tensor([[2, 5, 6]])).logits for model in (found["model"], merged))
    )


def test_validation_is_held_out_by_class_and_class_numbers_read_as_names(tmp_path):
    labels = [0] * 40 + [1] * 20 + [2]
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["a", "b", "rare"]}}}}
    table = pyarrow.table({"text": [f"text {n}" for n in range(len(labels))], "label": labels})
    parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "train.parquet"
    )
    corpus = load_texts(DataConfig(train=str(tmp_path)), ["train", "valid"])
    assert Counter(example.target for example in corpus.splits["valid"]) == {"a": 4, "b": 2}


def test_macro_f1_is_the_mean_over_classes():
    rng = random.Random(0)
    wanted, given = rng.choices("abc", k=50), rng.choices("abd", k=50)
    pairs = list(zip(wanted, given, strict=True))
    precisions, recalls = ([pairs.count((c, c)) / max(side.count(c), 1) for c in "abcd"] for side in (given, wanted))
    f1 = [2 * p * r / (p + r) if p else 0 for p, r in zip(precisions, recalls, strict=True)]
    rows = [{"reference": one, "hypothesis": other} for one, other in zip(wanted, given, strict=True)]
    assert Accuracy().scores(Accuracy().totals(rows))["macro_f1"] == pytest.approx(25 * sum(f1))


def test_a_head_with_two_spellings_of_a_label_is_scored_as_it_is_and_replaced_in_training(script):
    labels = ["Refund", "pay", "refund"]
    base = transformers.AutoConfig.from_pretrained(encoder_folder("model"), id2label=dict(enumerate(labels)))
    transformers.BertForSequenceClassification(base).save_pretrained("model")
    write("a.csv", "text,label\n" + "".join(f"pay {n},{label}\n" for n, label in enumerate([*labels, "refund"] * 3)))
    script("classification/evaluate", "model.name=model", "data.test=a.csv", "hydra.run.dir=scored")
    assert {row["reference"] for row in lines("scored/predictions/test.jsonl")} == set(labels)
    script("classification/train", "model.name=model", "data.train=a.csv", "trainer.max_steps=1", "hydra.run.dir=run")
    assert json.loads((checkpoint("run", 1) / "config.json").read_text())["label2id"] == {"pay": 0, "refund": 1}


def test_texts_that_the_model_cannot_take_in_whole_are_named_in_training_and_in_use(run, script):
    texts = ["pay", "my " * 510, "my " * 509, "pay ☃"]
    write("a.csv", "text,label\n" + "".join(f"{text},pay\n" for text in texts))
    trained = run("data.test=a.csv", "trainer.max_steps=1", "hydra.run.dir=run")
    assert "only their start is read: a.csv:3\n" in trained.err
    done = script("classification/predict", "run=run", f"input={write('a.txt', chr(10).join(texts))}")
    assert re.search(r"only their start is read: \S*a\.txt:2\n", done.err)
    assert re.search(r"the tokenizer lacks: \S*a\.txt:4\n", done.err)
    assert len(done.out.splitlines()) == len(texts)


def test_a_language_that_the_tokenizer_cannot_spell_is_refused_and_a_foreign_name_is_not(run):
    train_tokenizer(["pay 01"], "char", None).save("base/tokenizer.json")
    for foreign, status in [(1, 0), (20, 1)]:
        write("a.csv", "text,label\n" + "".join(f"{'Яя' if n < foreign else 'pay'} {n},{n % 2}\n" for n in range(40)))
        done = run("data.train=a.csv", "dry_run=true", status=status)
    assert "Я, я" in done.err
