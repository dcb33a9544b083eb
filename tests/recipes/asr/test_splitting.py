import logging
import os
import random
import shutil
from collections import Counter
from itertools import count

import pytest

from frostline.core import InputError
from frostline.recipes.asr.audio import Clip
from frostline.recipes.asr.corpus import load_clips
from frostline.recipes.asr.formats.manifest import Example, Limits
from frostline.recipes.asr.schema import AsrDataConfig
from frostline.recipes.asr.splitting import CHOOSERS

from clips import manifest, tone
from commands import lines, results


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples_of(rows):
    """Each row is a speaker and a recording."""
    return [
        Example(str(n), "words", Clip(f"{recording}.wav", 16000 * n, 16000, 16000, 1), speaker=speaker)
        for n, (speaker, recording) in enumerate(rows)
    ]


def speakers(sizes):
    """Each clip is a recording of its own."""
    numbers = count()
    return examples_of((name, next(numbers)) for name, size in sizes.items() for _ in range(size))


def split(examples, hold_out="speakers"):
    held = CHOOSERS[hold_out](examples, 0.1)
    sides = ([e for e, is_held in zip(examples, held.mask, strict=True) if is_held == side] for side in (False, True))
    return *sides, held.manner


def corpus_of(**data):
    return load_clips(AsrDataConfig(**data), ["train", "valid", "test"], Limits(30, len))


def segment(file, offset, duration, text="some words", **more):
    return {"audio_filepath": file, "offset": offset, "duration": duration, "text": text, **more}


@pytest.mark.parametrize(
    ("sizes", "least", "most"),
    [
        ({f"s{n}": 10 for n in range(10)}, 10, 10),
        ({f"s{n}": 10 for n in range(4)}, 10, 10),
        ({f"s{n}": n + 1 for n in range(40)}, 70, 100),
        ({"giant": 800} | {f"s{n}": 10 for n in range(20)}, 100, 100),
        ({"": 50} | {f"s{n}": 5 for n in range(10)}, 10, 10),
        ({f"s{n}": 3 for n in range(5000)}, 999, 1002),
    ],
)
def test_whole_speakers_are_held_out_whatever_the_order_of_the_rows(sizes, least, most):
    examples = speakers(sizes)
    train, valid, manner = split(examples)
    held = {example.speaker for example in valid}
    assert held.isdisjoint({"", "giant", *(example.speaker for example in train)})
    assert least <= len(valid) <= most
    assert manner.startswith("whole speakers")
    random.Random(0).shuffle(examples)
    assert set(split(examples)[1]) == set(valid)


@pytest.mark.parametrize(
    "sizes",
    [
        {"": 100},
        {"a": 100},
        {"a": 90, "b": 10},
        {"a": 30, "b": 30, "c": 30},
        {"giant": 995} | {f"s{n}": 1 for n in range(5)},
        {"": 990} | {f"s{n}": 2 for n in range(5)},
    ],
)
def test_with_too_few_speakers_whole_recordings_are_held_out(sizes):
    examples = speakers(sizes)
    _, valid, manner = split(examples)
    assert valid == split(examples, "recordings")[1]
    assert manner.startswith("whole recordings")


def test_speakers_who_share_a_recording_stay_together():
    # Each of ten groups is a chain of three calls, in which some turns name nobody.
    rows = [
        (f"{group}-{call + side}" if side < 2 else "", f"{group}-{call}")
        for group in range(10)
        for call in (2, 0, 1)
        for side in range(3)
    ]
    train, valid, _ = split(examples_of(rows))
    assert len(valid) == 9
    assert {e.clip.path for e in valid}.isdisjoint(e.clip.path for e in train)
    assert {e.speaker for e in valid} & {e.speaker for e in train} == {""}


def test_a_host_in_every_recording_does_not_keep_the_guests_from_being_held_out():
    train, valid, _ = split(examples_of((name, n) for n in range(20) for name in ("host", f"guest{n}")))
    assert len(valid) == 4
    assert {e.speaker for e in valid}.isdisjoint(e.speaker for e in train)


def test_stored_runs_keep_their_validation_clips():
    examples = examples_of((f"s{n % 7}", n // 3) for n in range(60))
    assert [e.id for e in split(examples, "clips")[1]] == ["11", "27", "37", "38", "42", "58"]
    assert [e.id for e in split(examples, "recordings")[1]] == ["9", "10", "11", "36", "37", "38"]


def test_a_run_validates_on_new_speakers_and_counts_the_rows_that_its_test_set_has(smoke):
    tone("a.wav", 30)
    rows = [segment("a.wav", n, 1, id=f"s{n % 5}-{n}", speaker=f"s{n % 5}") for n in range(20)]
    manifest("m.jsonl", *rows)
    manifest("t.jsonl", *rows[:5])
    data = ["data.train=m.jsonl", "data.test=t.jsonl", "data.hold_out=speakers", "data.language=en"]
    assert "whole speakers, 1 of 5" in smoke(*data, "trainer.max_steps=1", "hydra.run.dir=run").out
    assert list(Counter(row["id"][:2] for row in lines("run/predictions/valid.jsonl")).values()) == [4]
    assert results("run")["data"]["train"] == {"used": 12, "skipped": 4, "in_valid_or_test": 4}


def test_scored_speech_does_not_train_under_any_path():
    for number, name in enumerate(["same", "linked", "copied", "proofread", "other", "dev"]):
        tone(f"{name}.wav", 1 + number / 10)
    tone("alike.wav", 1.2, endian="BIG")  # as large as "copied"
    os.symlink("linked.wav", "link.wav")
    shutil.copy("copied.wav", "copy.wav")
    os.mkdir("test")
    shutil.copy("proofread.wav", "test")
    text = "the cat sat down"
    manifest(
        "train.jsonl", *((f"{name}.wav", text) for name in ("same", "linked", "copied", "proofread", "alike", "other"))
    )
    manifest("valid.jsonl", ("dev.wav", text), ("./same.wav", "anything"))
    manifest("test.jsonl", ("link.wav", "anything"), ("copy.wav", "The cat sat down."), ("test/proofread.wav", "a hat"))
    corpus = corpus_of(train="train.jsonl", valid="valid.jsonl", test="test.jsonl")
    assert [example.id for example in corpus.splits["train"]] == ["alike.wav", "other.wav"]
    assert [len(corpus.splits[split]) for split in ("valid", "test")] == [2, 3]
    assert corpus.counts()["train"]["in_valid_or_test"] == 4


def test_overlapping_segments_leave_and_the_rest_of_the_recording_trains(caplog):
    caplog.set_level(logging.INFO)
    tone("talk.wav", 30)
    spans = {"before": (5, 5.2), "across": (8, 4), "inside": (12, 0.3), "around": (0, 29), "after": (15, 3)}
    manifest("train.jsonl", *(segment("talk.wav", *span, id=name) for name, span in spans.items()))
    manifest("valid.jsonl", segment("talk.wav", 10, 5))
    corpus = corpus_of(train="train.jsonl", valid="valid.jsonl")
    assert [example.id for example in corpus.splits["train"]] == ["before", "after"]
    assert "1 of 1 valid clips are from recordings that also train" in caplog.text


def test_a_source_that_is_all_scored_is_refused():
    for name, seconds in {"a": 1, "b": 2}.items():
        tone(f"{name}.wav", seconds)
        manifest(f"{name}.jsonl", (f"{name}.wav", name))
    with pytest.raises(InputError, match=r"data\.train are also in valid"):
        corpus_of(train="a.jsonl", valid="a.jsonl")
    with pytest.raises(InputError, match=r"data\.train\.mine are also in valid"):
        corpus_of(train={"mine": "a.jsonl", "general": "b.jsonl"}, valid="a.jsonl")
