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
