import pytest

from frostline.core import InputError
from frostline.recipes.common.schema import SPLITS
from frostline.recipes.translation.data.corpus import load_pairs
from frostline.recipes.translation.data.pairs import read_pairs
from frostline.recipes.translation.schema import TranslationDataConfig

from clips import write

SOURCES = [f"sentence {n}" for n in range(50)]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(sources, names=("train.en", "train.de")):
    return [str(write(name, "\n".join(sources))) for name in names]


def load(**data):
    corpus = load_pairs(TranslationDataConfig(**data), SPLITS, (None, None))
    return corpus, corpus.languages


def sources(corpus, split):
    return [pair.source for pair in corpus.splits[split]]


def test_twins_stay_on_one_side():
    corpus, _ = load(train=files([*SOURCES, *(f"{source.title()}?" for source in SOURCES)]))
    train, valid = ({source.lower().rstrip("?") for source in sources(corpus, split)} for split in SPLITS[:2])
    assert train.isdisjoint(valid)
    assert corpus.counts() == {"train": {"used": 90, "skipped": 0}, "valid": {"used": 10, "skipped": 0}}


def test_stored_runs_keep_their_validation_pairs():
    assert sources(load(train=files(SOURCES))[0], "valid") == [
        "sentence 6",
        "sentence 19",
        "sentence 24",
        "sentence 31",
        "sentence 48",
    ]


def test_scored_sources_and_their_twins_leave_training():
    valid = files(["Sentence 0."], ["valid.en", "valid.de"])
    corpus, _ = load(train=files(SOURCES), valid=valid, test=files(["sentence 1", "new"], ["test.en", "test.de"]))
    assert sources(corpus, "train") == SOURCES[2:]
    assert corpus.counts()["train"] == {"used": 48, "skipped": 2, "in_valid_or_test": 2}


def test_a_language_key_overrules_only_a_doubtful_file_name():
    with pytest.raises(InputError, match="is in 'de', not 'fr'"):
        load(train=files(SOURCES), target_language="fr")
    assert load(train=files(SOURCES), target_language="gsw")[1] == ("en", "gsw")
    by_chance = files(SOURCES, ["my_source.txt", "target.txt"])
    assert load(train=by_chance, source_language="en", target_language="de")[1] == ("en", "de")


def test_text_columns_that_are_left_out_are_named():
    file = write("a.csv", "id,context,source,target\n1,A menu.,Open,Öffnen\n")
    assert read_pairs(file).format.endswith("left out: context")
