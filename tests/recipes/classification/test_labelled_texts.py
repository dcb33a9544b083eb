import json
from collections import Counter

import pytest

from frostline.core import InputError
from frostline.recipes.classification.corpus import load_texts
from frostline.recipes.classification.data import read_texts
from frostline.recipes.common.schema import SPLITS, DataConfig

from clips import write


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, rows):
    return str(write(name, "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)))


def numbered(labels):
    return [(f"text {n}", label) for n, label in enumerate(labels)]


def load(known=(), **data):
    return load_texts(DataConfig(**data), SPLITS, known)


def test_twins_stay_on_one_side():
    forms = ["where is card {}", "Where is card {}?", "WHERE  IS CARD {}!", "where is card\u200b {}\u2026"]
    rows = [(form.format(n), "ab"[n % 2]) for n in range(100) for form in forms]
    corpus = load(train=table("a.jsonl", rows))
    train, valid = ({"".join(filter(str.isdigit, e.text)) for e in corpus.splits[split]} for split in SPLITS[:2])
    assert train.isdisjoint(valid)
    assert corpus.counts() == {"train": {"used": 360, "skipped": 0}, "valid": {"used": 40, "skipped": 0}}


def test_stored_runs_keep_their_validation_texts():
    corpus = load(train=table("a.jsonl", numbered("aab" * 20)))
    assert [example.text for example in corpus.splits["valid"]] == [
        "text 5",
        "text 13",
        "text 33",
        "text 37",
        "text 41",
        "text 54",
    ]


def test_scored_texts_and_their_twins_leave_training():
    train = table("train.jsonl", [(text, "a") for text in ["Pay it.", "pay it", "help", "C++", ":)", "5 $"]])
    valid = table("valid.jsonl", [("pay it?", "a"), (":(", "a")])
    corpus = load(train=train, valid=valid, test=table("test.jsonl", [("HELP", "b"), ("C", "a"), ("5 €", "a")]))
    assert [example.text for example in corpus.splits["train"]] == ["C++", ":)", "5 $"]
    assert corpus.counts()["train"] == {"used": 3, "skipped": 3, "in_valid_or_test": 3}


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["refund", "Refund", "REFUND", "refund.", " refund"], {"refund"}),
        (["1", "1.0", 1, 1.0, "1,0", [1], "[1]"], {"1"}),
        (["caf\u00e9", "caf\u00e9", "cafe\u0301"], {"caf\u00e9"}),
        ([True, True, "TRUE"], {"True"}),
        (["1.1", "1.10", "007", "7", "10", "1,000", "[other]"], {"1.1", "1.10", "007", "7", "10", "1,000", "[other]"}),
    ],
)
def test_the_spellings_of_a_label_are_one_class(labels, classes):
    corpus = load(train=table("a.jsonl", numbered(labels * 2)), test=table("b.jsonl", [("other", labels[-1])]))
    assert {example.target for split in corpus.splits.values() for example in split} == classes
    assert Counter(example.target for example in corpus.splits["valid"]) == dict.fromkeys(classes, 1)


def test_a_trained_head_keeps_its_own_labels():
    known = ["1.0", "Pay", "Refund", "refund"]
    corpus = load(known, train=table("a.jsonl", numbered(["1", "pay", "Refund", "refund"] * 2)))
    assert sorted(example.target for example in corpus.splits["valid"]) == known


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,label\n", "has no rows"),
        ("text,label\nhello,\nbye, \n", ":2: 'label' is empty"),
        ('{"text": "hello", "label": NaN}', ":1: 'label' is empty"),
        ('{"text": "hello", "labels": ["a", "b"]}', ":1: 'labels' is a list of 2 labels"),
        ("text,label\nhello,\"['a', 'b']\"\n", ":2: 'label' is a list of 2 labels"),
        ('{"text": "hello", "label": 3.8}', ":1: 'label' is 3.8, a score"),
    ],
)
def test_a_table_without_usable_labels_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        load(train=str(write("table", content)))


def test_text_columns_that_are_left_out_are_named(script):
    file = write("a.csv", "idx,question,sentence,label\n1,,It rains.,yes\n2,Is it wet?,It is dry.,no\n")
    assert read_texts(file, None).format.endswith("left out: question")
    assert "left out: question\n" in script("check_data", file).out
    assert read_texts(file, {"text": "question"}).format.endswith("left out: sentence")
