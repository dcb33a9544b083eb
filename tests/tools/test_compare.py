import json
import random
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
import sacrebleu
from scipy.stats import bootstrap

from clips import write
from commands import ROOT, results

pytestmark = pytest.mark.usefixtures("short_window")


def scored(folder, references, hypotheses, speakers=None, metric="wer"):
    rows = [
        {"id": str(n), "reference": r, "hypothesis": h, **({"speaker": str(n % speakers)} if speakers else {})}
        for n, (r, h) in enumerate(zip(references, hypotheses, strict=True))
    ]
    write(f"{folder}/predictions/test.jsonl", "\n".join(map(json.dumps, random.sample(rows, len(rows)))))
    found = {"metric": metric, "higher_is_better": metric == "bleu", "before": None, "after": {"test": {metric: 0}}}
    write(f"{folder}/results.json", json.dumps(found | {"signature": {"bleu": "tok:13a|"}, "train_seconds": 0}))


def test_the_interval_is_scipys(script):
    rng = random.Random(0)
    references = [" ".join(rng.choices("abcdef", k=rng.randint(2, 12))) for _ in range(150)]
    sides = [
        [" ".join("x" if rng.random() < rate else w for w in text.split()) for text in references]
        for rate in (0.3, 0.2)
    ]
    for name, hypotheses in zip("ab", sides, strict=True):
        scored(name, references, hypotheses)
    words = np.array([len(text.split()) for text in references])
    a, b = (np.array([text.count("x") for text in side]) for side in sides)
    difference = lambda a, b, words, axis: 100 * (b - a).sum(axis) / words.sum(axis)  # noqa: E731
    wanted = bootstrap((a, b, words), difference, paired=True, method="percentile", rng=0).confidence_interval
    found = json.loads(script("compare", "a", "b", "--json").out)
    assert (found["low"], found["high"]) == pytest.approx(tuple(wanted), abs=0.4)
    assert [found["a"], found["b"]] == pytest.approx([100 * jiwer.wer(references, side) for side in sides])
    assert found["difference"] == found["b"] - found["a"]
    assert "more than noise: b is better" in script("compare", "a", "b").out
    itself = json.loads(script("compare", "a", "a", "--json").out)
    assert (itself["difference"], itself["low"], itself["high"]) == (0, 0, 0)
    scored("c", references[1:], sides[0][1:])
    assert "different examples" in script("compare", "a", "c", status=1).err


def test_speakers_are_resampled_where_either_side_names_them(script):
    references = ["a b c d"] * 400
    wrong = np.array([n % 40 % 5 for n in range(400)])
    scored("old", references, references)
    scored("new", references, [" ".join(["x"] * n + list("abcd")[n:]) for n in wrong], speakers=40)
    wanted = bootstrap((25 * wrong[:40],), np.mean, method="percentile", rng=0).confidence_interval
    found = json.loads(script("compare", "old", "new", "--json").out)
    assert (found["unit"], found["units"]) == ("speakers", 40)
    assert (found["low"], found["high"]) == pytest.approx(tuple(wanted), abs=1.5)


@pytest.mark.parametrize(
    ("metric", "score"),
    [("wer", lambda r, h: 100 * jiwer.wer(r, h)), ("bleu", lambda r, h: sacrebleu.corpus_bleu(h, [r]).score)],
)
def test_a_gain_that_rests_on_loops_is_not_called_real(script, metric, score):
    references = [f"this is the sentence number {n} of many" for n in range(40)]
    plain = [text.replace("many", "few") for text in references]
    scored("a", references, [text + " again and" * 50 for text in plain[:8]] + plain[8:], metric=metric)
    scored("b", references, plain, metric=metric)
    found = json.loads(script("compare", "a", "b", "--json").out)
    rest = found["without_loops"]
    assert (found["loops"], found["better"], rest["better"], rest["examples"]) == ({"a": 8, "b": 0}, "b", None, 32)
    assert [rest["a"], rest["b"]] == pytest.approx([score(references[8:], plain[8:])] * 2)
    out = script("compare", "a", "b").out
    assert out.splitlines()[1].split() == ["a", f"{found['a']:.2f}", "8", f"{rest['a']:.2f}"]
    assert "more than noise" not in out

    for name in "ab":
        shutil.copy(ROOT / "tests/fixtures/format-1/run/config.yaml", name)
    page = Path(script("report", "a", "b").out.strip()).read_text()
    assert f'>8</td><td class="number">{rest["a"]:.1f}<' in page
    assert "within noise" in page


def test_damaged_predictions_are_refused(script):
    scored("a", ["a"] * 9, ["a"] * 9)
    write("a/predictions/test.jsonl", Path("a/predictions/test.jsonl").read_text()[:-5])
    assert "test.jsonl:9" in script("compare", "a", "a", status=1).err


@pytest.mark.parametrize("task", ["asr", "translation"])
def test_a_run_is_compared_with_its_starting_model(script, task):
    settings = [f"+experiment={task}/smoke", "trainer.epochs=2"]
    script(f"{task}/train", *settings, "hydra.run.dir=base")
    assert "95% interval" in script(f"{task}/train", *settings, "init=base", "hydra.run.dir=run").out
    found = json.loads(script("compare", "run", "--json").out)
    assert [found["a"], found["b"]] == pytest.approx(
        [results(run)["after"]["test"][found["metric"]] for run in ("base", "run")]
    )
    assert "Examples that got worse" in Path(script("report", "run").out.strip()).read_text()
    shutil.rmtree("run/predictions/before")
    assert "baseline=true" in script("compare", "run", status=1).err
    assert "starting model" in script(f"{task}/evaluate", "run=run", "baseline=true", "hydra.run.dir=again").out
    assert json.loads(script("compare", "again", "--json").out) == found
