import functools
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from frostline.tools import cli

from commands import results, run_in_process

pytestmark = pytest.mark.usefixtures("short_window")

report = functools.partial(run_in_process, "report", command=cli.main)


class Page(HTMLParser):
    def __init__(self, file="report.html"):
        super().__init__()
        self.tags, self.links, self.rows, self.texts = [], [], [], []
        self.feed(Path(file).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]
        self.rows += [[]] if tag == "tr" else []

    def handle_data(self, text):
        self.texts.append((self.tags[-1:], text))
        if self.rows and self.tags[-1] in ("td", "th", "span"):
            self.rows[-1].append(text)


def test_a_sweep_is_ranked_with_its_settings_curves_and_failures(smoke):
    smoke("-m", "+freeze=none,gradual", "optim.lr=1e-2,-1", "trainer.max_steps=12", "hydra.sweep.dir=sweep", status=1)
    report("sweep")
    page = Page()
    scores = sorted((results(f"sweep/{job}")["after"]["valid"]["wer"], job) for job in "02")
    assert page.rows[0][:4] == ["rank", "run", "freeze.rules", "valid WER"]
    assert [(row[1], row[3]) for row in page.rows[1:3]] == [(job, f"{score:.1f}") for score, job in scores]
    assert [row[:2] for row in page.rows[3:5]] == [["no result", "1"], ["no result", "3"]]
    assert (page.tags.count("svg"), sum("an unfreeze (step 2, 4, 6)" in text for _, text in page.texts)) == (2, 2)
    assert not any("mathdefault" in text for _, text in page.texts)
    assert all(link.startswith("#") for link in page.links)


def test_errors_are_marked_and_users_text_stays_text(smoke):
    name, hostile = "$x_ <img src=x> & co", "<script>alert(1)</script>"
    smoke("trainer.max_steps=1", "hydra.run.dir=run")
    rows = [{"id": hostile, "reference": f"one two three {hostile}", "hypothesis": "One too three four"}]
    rows.append({"id": "right", "reference": "Fine.", "hypothesis": "fine"})
    Path("run/predictions/test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report(Path("run").rename(name))
    page = Page()
    assert not {"script", "img"} & set(page.tags)
    assert (["h1"], name) in page.texts
    assert page.rows[-1][:3] == [hostile, "2", rows[0]["reference"]]
    marked = [
        (tags[0], text)
        for tags, text in page.texts
        if tags in (["del"], ["ins"]) and text.strip() in ("two", "too", "four")
    ]
    assert marked == [("del", "two"), ("ins", "too"), ("ins", "four")]


def test_an_unfinished_run_still_has_its_curves(smoke):
    smoke("trainer.stop_at=3", "hydra.run.dir=run")
    report("run")
    assert (Page().tags.count("svg"), Page().rows[1][0]) == (1, "no result")


@pytest.mark.parametrize(
    ("arguments", "message"), [("absent", "does not exist"), (".", "neither"), (". --out a.json", ".html")]
)
def test_bad_input(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in report(*arguments.split(), status=1).err
