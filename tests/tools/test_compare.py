import json
import random
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
from scipy.stats import bootstrap

from clips import write
from commands import results


def scored(folder, references, hypotheses):
    rows = [
        {"id": str(n), "reference": r, "hypothesis": h}
        for n, (r, h) in enumerate(zip(references, hypotheses, strict=True))
    ]
    write(f"{folder}/predictions/test.jsonl", "\n".join(map(json.dumps, random.sample(rows, len(rows)))))
    write(
        f"{folder}/results.json",
        json.dumps({"metric": "wer", "higher_is_better": False, "before": None, "after": {"test": {}}}),
    )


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
