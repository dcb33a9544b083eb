"""Stored configs of earlier releases."""

import pytest

from frostline.core import InputError
from frostline.recipes.asr.schema import AsrConfig
from frostline.recipes.common.config.migration import migrate
from frostline.recipes.common.config.saved import read_config
from frostline.recipes.common.config.values import plain, to_config
from frostline.recipes.common.config.yaml_files import dump, read_yaml

from clips import write
from commands import ROOT

RELEASES = ROOT / "tests/fixtures/releases"


def stored(release, **data):
    config = read_yaml(RELEASES / release / "whisper/config.yaml")
    config["data"] |= data
    return config


@pytest.mark.parametrize(("release", "hold_out"), [("f1606b4", "clips"), ("5ad2a85", "recordings")])
def test_a_stored_run_keeps_its_split_and_its_text_and_says_so(release, hold_out):
    run = migrate(stored(release))
    data = to_config(AsrConfig, run.config).data
    assert (data.hold_out, data.restyle, run.notes["recipe"]) == (hold_out, False, "asr")
    assert "data.restyle=false" in " ".join(run.changes)


def test_a_current_config_is_left_alone():
    for config in (plain(AsrConfig()), migrate(stored("f1606b4")).config):
        again = migrate(config)
        assert (again.config, again.changes) == (config, [])


@pytest.mark.parametrize("columns", [["path", "words"], {"audio": "path", "text": "words"}])
def test_a_run_that_passed_over_its_rows_languages_still_does(columns):
    found = migrate(stored("f1606b4", train="rows.csv", columns=columns)).config["data"]["columns"]
    assert found == {"audio": "path", "text": "words", "language": None}
    assert migrate(stored("5ad2a85", train="rows.csv", columns=columns)).config["data"]["columns"] == columns


def test_a_config_of_a_later_release_is_refused(tmp_path):
    file = write(tmp_path / "config.yaml", dump(plain(AsrConfig()) | {"config_version": 99}))
    with pytest.raises(InputError, match=r"config\.yaml.*99.*Upgrade"):
        read_config(tmp_path / file)


def test_a_classifiers_head_rule_becomes_its_key_where_that_means_the_same():
    config = read_yaml(RELEASES / "5ad2a85/classifier/config.yaml")
    found = migrate(config).config
    assert (found["model"]["head_lr"], found["groups"]["rules"]) == (3e-3, [])
    config["optim"]["lr"] = 1e-5
    assert migrate(config).config["groups"]["rules"] == config["groups"]["rules"]


def test_a_ctc_run_loses_whispers_keys():
    config = read_yaml(RELEASES / "5ad2a85/conformer/config.yaml")
    config["model"]["family"] = "wav2vec2"
    run = migrate(config)
    assert not run.config["model"].keys() & {"window", "long_audio", "embedding_rows", "mask_padding"}
    assert "Padding is now masked" in " ".join(run.changes)


def test_a_t5_run_keeps_the_prefix_that_it_learned_and_leaves_fp16():
    config = read_yaml(RELEASES / "5ad2a85/translation/config.yaml")
    config["model"]["family"], config["trainer"]["precision"] = "t5", "fp16"
    run = migrate(config, {"languages.json": ["en", "my"]}.get)
    assert run.notes["task_specific_params"] == {"translation_en_to_my": {"prefix": "translate English to Myanmar: "}}
    assert run.config["trainer"]["precision"] == "auto"
