"""Which files of a Hugging Face dataset make each split."""

import os

import pytest

from frostline.core import InputError
from frostline.recipes.common.data.datasets import find_dataset
from frostline.recipes.common.data.sources import check_paths, find_parts
from frostline.recipes.common.schema import SPLITS, DataConfig

from clips import write

CARD = """---
license: mit
configs:
- config_name: short
  default: true
  data_files:
  - split: train
    path: [rows/a*.parquet, more/**]
  - split: validation
    path: rows/b.parquet
  - split: test
    path: rows/train_of_another.csv
  - split: test_hard
    path: rows/c.parquet
- config_name: long
  data_dir: long
---
# A dataset
"""
CARDED = {
    "train": ["more/deep/test.parquet", "rows/a1.parquet", "rows/a2.parquet"],
    "valid": ["rows/b.parquet"],
    "test": ["rows/train_of_another.csv"],
}
LONG = {"train": ["long/train.parquet"], "test": ["long/test.parquet"]}
#: As load_dataset assigns them.
LAYOUTS = [
    {"train": ["train-000-of-002.parquet", "train-001-of-002.parquet"], "test": ["test-000-of-001.parquet"]},
    {"train": [f"train/part-0000{n}-9f{n}e.c000.snappy.parquet" for n in (0, 1)], "valid": ["dev/part-00000.parquet"]},
    {"train": ["train/anna.parquet", "train/bob.parquet", "train/val.parquet"], "test": ["evaluation/eve.parquet"]},
    {"train": ["train/x/0.parquet", "train/y/0.parquet"], "test": ["test/x/0.parquet"]},
    {"train": ["train_anna.parquet", "train_bob.parquet"], "test": ["my_evaluation.parquet"]},
    {"train": ["en/train-part0/0000.parquet", "en/train-part1/0000.parquet"], "test": ["en/test/0000.parquet"]},
    {"train": ["anna.parquet", "bob.parquet"]},
    {"train": ["year=2023/0.parquet", "year=2024/0.parquet"]},
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*layouts):
    for file in (file for layout in layouts for files in layout.values() for file in files):
        write(f"ds/{file}", "")


def found(splits=SPLITS, **given):
    data = DataConfig(**given)
    check_paths(data, splits)
    return {part.split: [os.path.relpath(p, "ds") for p in part.pieces] for part in find_parts(data, splits, dict)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shards_are_assigned_as_datasets_does(layout):
    make(layout, {"": ["_SUCCESS", ".part-0.parquet.crc", "README.md"]})
    assert found(train="ds") == layout


@pytest.mark.parametrize("as_saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_the_card_is_followed(as_saved):
    make(CARDED, LONG, {"": ["rows/c.parquet", "rows/unused.parquet"]})
    write("ds/README.md", as_saved(CARD))
    assert found(train="ds") == found(train="ds/short") == CARDED
    assert found(train="ds/long") == LONG
    assert found(train="ds/rows") == CARDED | {"train": CARDED["train"][1:]}
    assert found(["test"], test="ds/test_hard") == {"test": ["rows/c.parquet"]}
    with pytest.raises(InputError, match="does not exist"):
        found(train="ds/shrot")


def test_a_card_without_a_default_or_a_broken_one_is_refused():
    make(CARDED, LONG)
    write("ds/README.md", CARD.replace("  default: true\n", ""))
    with pytest.raises(InputError, match="short/train, long/train"):
        found(train="ds")
    write("ds/README.md", CARD.replace("- split: train", "- spilt: train"))
    with pytest.raises(InputError, match=r"README\.md"):
        found(train="ds")


def test_a_partial_split_is_named(caplog):
    make(layout := {"train": ["default/partial-train/0000.parquet"], "test": ["default/test/0000.parquet"]})
    assert found(train="ds") == layout
    assert ["partial-train" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(("own", "other"), [("train", "test"), ("test", "train")])
def test_a_split_stands_in_for_another_only_where_the_path_names_it(own, other):
    make({own: (files := [f"data/{own}-0000{n}-of-00002.parquet" for n in (0, 1)])})
    with pytest.raises(InputError, match=f"no {other} split, only data/{own}"):
        found([other], **{other: "ds"})
    assert found([other], **{other: f"ds/data/{own}"}) == {other: files}
    os.rename("ds/data", f"ds/{own}")
    assert len(found([other], **{other: f"ds/{own}"})[other]) == 2


def test_a_split_beside_train_with_a_shard_missing_is_an_error():
    make({"": ["train-0-of-1.parquet", "validation-0-of-2.parquet"]})
    with pytest.raises(InputError, match="1 of the 2 shards"):
        found(train="ds")


def test_a_folder_of_audio_with_parquet_metadata_is_no_dataset():
    make({"": ["train/metadata.parquet", "train/a.wav", "test/metadata.parquet", "test/b.wav"]})
    assert find_dataset("ds") is None
