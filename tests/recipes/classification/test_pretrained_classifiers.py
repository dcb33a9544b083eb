"""Classifiers of several builds, and heads that others have trained, against transformers and peft."""

import json

import peft
import pyarrow
import pytest
import torch
import transformers
from pyarrow import parquet
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from frostline.core import Shard
from frostline.recipes.classification.recipe import RECIPE
from frostline.recipes.common.jobs.infer import load_task
from frostline.recipes.common.schema import Config, DataConfig, ModelConfig

from clips import write
from commands import checkpoint, hypotheses, lines, results
from encoders import WORDS, encoder_folder

TEXTS = ["pay", "cancel my call", "edit the fund my the", "drop the"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.5}
#: Each build's settings, and what its frozen encoder is cached as.
BUILDS = {
    "bert": ({"intermediate_size": 16}, "encoder.layers.1"),
    "electra": ({"intermediate_size": 16, "embedding_size": 8}, "the encoder"),
    "gpt2": ({"bos_token_id": None, "eos_token_id": None}, None),
    "llama": ({"intermediate_size": 16, "bos_token_id": 2, "eos_token_id": 0}, "the encoder"),
    "fnet": ({"intermediate_size": 16}, None),
}


def classifier_folder(kind="bert", **settings):
    """Beside a tokenizer.json. Here llama pads with its end token, and gpt2 has nothing to pad with."""
    encoder_folder("base")
    settings = {"id2label": dict(enumerate("abc"))} | settings
    config = transformers.AutoConfig.for_model(kind, vocab_size=14, **SIZES, **BUILDS[kind][0], **settings)
    model = AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained("base")
    return model


def ids(text):
    return torch.tensor([[2, *map(WORDS.split().index, text.split())]])


@pytest.mark.parametrize(
    ("kind", "problem"), [*((kind, None) for kind in BUILDS), ("bert", "multi_label_classification")]
)
def test_a_batch_gives_what_transformers_gives_for_each_text_cached_or_not(train, kind, problem):
    model = classifier_folder(kind, problem_type=problem)
    write("a.csv", "text,label\n" + "".join(f"{text},b\n" for text in TEXTS))
    config = Config(ModelConfig("base"), DataConfig(test="a.csv"))
    task = load_task(config, None, RECIPE, ["test"], torch.device("cpu"))
    label = torch.tensor([[0.0, 1, 0]] if problem else [1])
    expected = sum(model(input_ids=ids(text), labels=label).loss for text in TEXTS)
    for _ in range(3):  # trainable, then frozen, then from the cache
        (batch,) = task.batches("test", Shard(), 0, 0)
        torch.testing.assert_close(task.loss(batch)[0], expected, atol=1e-4, rtol=1e-4)
        task.network.encoder.requires_grad_(False)
    cached = BUILDS[kind][1]
    assert bool(task.network.prefix.hits) == bool(cached)
    assert not cached or task.network.prefix.stages[-1].name == cached

    for name, content in task.network.publish().files.items():
        write(f"base/{name}", content)
    theirs = transformers.pipeline("text-classification", "base", device="cpu")(TEXTS)
    assert task.network.classify(TEXTS) == [(one["label"], pytest.approx(one["score"], abs=1e-4)) for one in theirs]
    assert AutoTokenizer.from_pretrained("base")(TEXTS[1]).input_ids == ids(TEXTS[1])[0].tolist()


def test_a_decoder_without_a_padding_token_trains_and_exports(script):
    classifier_folder("llama")
    settings = ["+adapter=lora", "trainer.max_steps=2", "hydra.run.dir=run"]
    script("classification/train", "model.name=base", *settings)
    script("export", "run", "--out", "out")
    wanted = hypotheses("run")
    theirs = transformers.pipeline("text-classification", "out", device="cpu")(list(wanted), batch_size=8)
    assert [one["label"] for one in theirs] == list(wanted.values())


def test_a_head_that_gives_a_score_is_no_classifier(script):
    classifier_folder(problem_type="regression")
    done = script("classification/predict", "model.name=base", f"input={write('a', 'pay')}", status=1)
    assert "gives a score and not a class" in done.err


def test_a_body_whose_pretraining_left_out_its_pooler_gets_a_new_one(script):
    transformers.BertForMaskedLM(classifier_folder().config).save_pretrained("base")
    assert "bert.pooler, classifier" in script("classification/train", "model.name=base", "dry_run=true").err


def labelled_by(model, names, file):
    """Texts with the labels that ``model`` gives them, as a table."""
    words = WORDS.split()[3:]
    texts = [f"{one} {other}" for one in words for other in words]
    numbers = [int(model(input_ids=ids(text)).logits.argmax()) for text in texts]
    assert len(set(numbers)) > 2
    if file.endswith(".csv"):
        return write(file, "text,label\n" + "".join(f"{t},{names[n]}\n" for t, n in zip(texts, numbers, strict=True)))
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    table = pyarrow.table({"text": texts, "label": numbers})
    parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), file)
    return file


@pytest.mark.parametrize("file", ["numbers.csv", "classes.parquet", "words.csv"])
def test_an_adapters_head_keeps_the_order_of_its_labels(script, file):
    classifier_folder().bert.save_pretrained("base")
    base = AutoModelForSequenceClassification.from_pretrained("base", num_labels=12)
    adapted = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)).eval()
    adapted.save_pretrained("adapter")
    names = [str(number) for number in range(12)] if file == "numbers.csv" else list("zyxwvutsrqpo")
    settings = ["init=adapter", f"data.train={labelled_by(adapted, names, file)}", "trainer.max_steps=1"]
    if file == "words.csv":
        assert "which of them is which label" in script("classification/train", *settings, status=1).err
        assert "head is new" in script("classification/train", *settings, "keymap.skip=[head]", "dry_run=true").err
        write("adapter/config.json", json.dumps({"id2label": dict(enumerate(names))}))
    assert "head is new" not in script("classification/train", *settings, "+adapter=lora", "hydra.run.dir=run").err
    assert results("run")["before"]["valid"]["accuracy"] == 100
    if file == "words.csv":
        script("export", "run", "--out", "ours", "--format", "peft")
        script("classification/train", "model.name=base", "init=ours", *settings[1:], "hydra.run.dir=again")
        assert lines("again/predictions/before/valid.jsonl") == lines("run/predictions/valid.jsonl")


def test_unnamed_outputs_are_the_datas_numbers_and_a_folder_as_init_brings_its_labels(script):
    model = classifier_folder(id2label={number: f"LABEL_{number}" for number in range(12)})
    data = labelled_by(model, range(12), "a.csv")
    script("classification/evaluate", "model.name=base", f"data.test={data}", "hydra.run.dir=scored")
    assert results("scored")["after"]["test"]["accuracy"] == 100
    model.config.id2label = dict(enumerate(map(str, range(11, -1, -1))))
    model.save_pretrained("other")
    data = labelled_by(model, model.config.id2label, "a.csv")
    script(
        "classification/train",
        "model.name=base",
        "init=other",
        f"data.train={data}",
        "trainer.max_steps=1",
        "hydra.run.dir=run",
    )
    assert results("run")["before"]["valid"]["accuracy"] == 100


def test_a_new_head_has_numbers_in_their_order(script):
    write("a.csv", "text,label\n" + "".join(f"pay {n},{n % 12}\n" for n in range(48)))
    script(
        "classification/train",
        f"model.name={encoder_folder('base')}",
        "data.train=a.csv",
        "trainer.max_steps=1",
        "hydra.run.dir=run",
    )
    assert json.loads((checkpoint("run", 1) / "config.json").read_text())["label2id"] == {str(n): n for n in range(12)}
