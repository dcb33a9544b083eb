"""Which weights are a run's result, and what is said of their scores."""

import json
import re
import shutil
from pathlib import Path

import jiwer
import pytest

from frostline.core import read_weights
from frostline.recipes.asr.whisper.model import WhisperModel

from clips import tone, write
from commands import checkpoint, lines, results
from toy import assert_same

pytestmark = pytest.mark.usefixtures("short_window")

LOOP = " and so on" * 40


@pytest.fixture
def writes(monkeypatch):
    """Whisper writes ``how(step, example)``. The step is the last that any run has logged, and at first 0."""
    from frostline.recipes.common.run.folder import RunFolder

    def script(how):
        steps = [0]
        record = RunFolder.log
        monkeypatch.setattr(RunFolder, "log", lambda folder, row: steps.append(row["step"]) or record(folder, row))
        monkeypatch.setattr(WhisperModel, "predict", lambda task, batch: [how(steps[-1], e) for e in batch.examples])
        monkeypatch.setattr("frostline.recipes.common.run.starting_scores.open_cache", lambda config: None)

    return script


@pytest.fixture
def base(smoke):
    smoke("trainer.max_steps=1", "hydra.run.dir=base")
    return ["init=base", "trainer.max_steps=1"]


def test_the_best_checkpoint_is_the_run_wherever_the_run_is_named(smoke, script, average, writes):
    # Steps 2 and 3 are validated before they are logged.
    writes(lambda logged, example: example.text if logged in (1, 2) else "no")
    steps = ["trainer.max_steps=5", "trainer.validate_every=1", "trainer.keep_last=1", "trainer.keep_best=0"]
    out = smoke("-m", *steps, "optim.lr=1e-3,2e-3", "hydra.sweep.dir=sweep").out
    best = checkpoint("sweep/0", 3)
    assert (results("sweep/0")["checkpoint"], results("sweep/0")["steps"]) == (f"checkpoints/{best.name}", 5)
    assert "checkpoint of step 3" in out
    assert out.partition("Best on valid: ")[2].startswith(str(best))

    script("export", "sweep/0", "--out", "model", "--format", "frostline", "--clips", "0")
    assert_same(read_weights("model"), read_weights(best))
    script("asr/evaluate", "run=sweep/0", "hydra.run.dir=scored")
    assert results("scored")["steps"] == 3
    smoke("init=sweep/0", "trainer.max_steps=1", "hydra.run.dir=child")
    assert json.loads((checkpoint("child", 1) / "origin.json").read_text())["step"] == 3
    average("run=sweep", "merge=soup", "hydra.run.dir=soup")
    assert {Path(source["path"]).name for source in results("soup")["merge"]["inputs"]} == {best.name}


@pytest.mark.parametrize("task", ["asr", "translation"])
def test_the_scores_are_those_of_the_best_checkpoints_weights(script, monkeypatch, task):
    from frostline.core.training import loop

    validate, seen = loop.evaluate_unless, []

    def worse_each_time(*arguments):
        found, own = validate(*arguments), arguments[1]
        seen.append(found)
        found.scores[own.metric] = 50 + len(seen) * (-1 if own.higher_is_better else 1)
        return found

    monkeypatch.setattr(loop, "evaluate_unless", worse_each_time)
    script(f"{task}/train", f"+experiment={task}/smoke", "trainer.epochs=4", "hydra.run.dir=run")
    first = min(Path("run/checkpoints").iterdir())
    script(f"{task}/evaluate", f"run={first}", "hydra.run.dir=first")
    assert results("run")["checkpoint"] == f"checkpoints/{first.name}"
    assert lines("run/predictions/valid.jsonl") == lines("first/predictions/valid.jsonl") != seen[-1].predictions
    script(f"{task}/average", "run=run", "merge.k=2", "hydra.run.dir=mean")
    assert results("mean")["plain"] == results("run")["after"]


def test_a_checkpoint_from_before_a_key_map_cannot_be_the_result(smoke, train, writes):
    writes(lambda logged, example: example.text if logged == 0 else "no")
    smoke("trainer.max_steps=2", "trainer.save_every=1", "trainer.stop_at=1", "hydra.run.dir=run")
    train("resume=run", "keymap.skip=[embeddings]")
    assert results("run")["checkpoint"] == "checkpoints/step-00000002"


def test_a_soup_takes_a_running_average_that_is_a_runs_result(smoke, average):
    smoke("-m", "optim.lr=1e-3,2e-3", "trainer.max_steps=2", "hydra.sweep.dir=sweep")
    for run in ("sweep/0", "sweep/1"):
        average(f"run={run}", "merge.k=1", "hydra.run.dir=mean")
        shutil.move("mean/averaged", run)
        shutil.rmtree("mean")
        write(f"{run}/results.json", json.dumps(results(run) | {"checkpoint": "averaged"}))
    average("run=sweep", "merge=soup", "hydra.run.dir=soup")
    assert {Path(source["path"]).name for source in results("soup")["merge"]["inputs"]} == {"averaged"}


def test_loops_are_counted_and_the_scores_given_without_them(smoke, script, base, writes):
    writes(lambda logged, e: e.text + (LOOP if (logged, e.id) == (0, "test-0") else " um" if logged == 0 else ""))
    out = smoke(*base, "hydra.run.dir=run").out
    others = [row for row in lines("run/predictions/before/test.jsonl") if row["id"] != "test-0"]
    wanted = 100 * jiwer.wer(*([row[key] for row in others] for key in ("reference", "hypothesis")))
    assert results("run")["loops"] == {
        "test": {
            "hypotheses": {"before": 1, "after": 0},
            "other_examples": len(others),
            "without": {"before": pytest.approx(wanted), "after": 0},
        }
    }
    assert f"{wanted:.1f} before, 0.0 after" in out


def test_every_job_shows_the_loops_of_its_result(smoke, script, average, writes):
    writes(lambda logged, example: example.text + (LOOP if example.id == "test-0" else ""))
    swept = smoke("-m", "optim.lr=1e-3,2e-3", "trainer.max_steps=1", "hydra.sweep.dir=sweep").out
    assert len(re.findall(r" 1 +0\.0 ", swept)) == 2
    for done in (script("asr/evaluate", "run=sweep/0"), average("run=sweep/0", "merge.k=1")):
        assert "Looping hypotheses on test: 1" in done.out


@pytest.mark.parametrize(("wrong", "better"), [(("valid-0", "test-0"), None), (("valid", "test"), "a")])
def test_worse_is_said_only_where_the_paired_interval_bears_it_out(smoke, script, base, writes, wrong, better):
    writes(lambda logged, example: "no" if logged and example.id.startswith(wrong) else example.text)
    outs = [smoke(*base, "trainer.max_steps=2", "hydra.run.dir=run").out, smoke("resume=run").out]
    found = results("run")
    assert found["after"]["test"]["wer"] > found["before"]["test"]["wer"]
    assert [change["better"] for change in found["change"].values()] == [better, better]
    assert ["worse than" in out for out in outs] == [bool(better)] * 2
    compared = json.loads(script("compare", "run", "--json").out)
    assert found["change"]["test"].items() <= compared.items()


@pytest.mark.parametrize(("wrong", "is_worse"), [("valid-0", False), ("valid", True)])
def test_an_average_is_judged_by_the_paired_interval_too(smoke, script, average, writes, wrong, is_worse):
    writes(lambda logged, example: example.text)
    smoke("trainer.max_steps=1", "hydra.run.dir=run")
    writes(lambda logged, example: "no" if example.id.startswith(wrong) else example.text)
    assert ("worse than" in average("run=run", "merge.k=1", "hydra.run.dir=mean").out) == is_worse
    assert json.loads(script("compare", "mean", "--split", "valid", "--json").out)["difference"] > 0


def test_the_log_says_where_its_validation_takes_short_cuts(train):
    def logged(*keys):
        err = train("+experiment=asr/smoke", "trainer.max_steps=1", *keys).err
        return next(line for line in err.splitlines() if "valid WER" in line)

    assert "model.window=merged" in logged()
    assert logged("model.window=full", "decode.cut_loops=false")[-1].isdigit()


@pytest.mark.parametrize(("field", "unit"), [("speaker", "speakers"), ("audio_filepath", "recordings")])
def test_clips_are_resampled_by_speaker_or_recording(smoke, script, writes, field, unit):
    for n in range(18):
        tone(f"data/{n}.wav", seconds=1 + n / 100)
    rows = [
        {"audio_filepath": f"{n % (6 if unit == 'recordings' else 18)}.wav", "offset": n // 6 / 50}
        | {"duration": 0.1, "text": "la", **({"speaker": f"Mrs Smith {n % 6}"} if field == "speaker" else {})}
        for n in range(18)
    ]
    write("data/own.jsonl", "\n".join(map(json.dumps, rows)))
    writes(lambda logged, example: example.text)
    smoke("trainer.max_steps=1", "hydra.run.dir=run")
    script("asr/evaluate", "run=run", "data.test=data/own.jsonl", "hydra.run.dir=scored")
    assert results("scored")["spread"]["test"].items() >= {"examples": 18, "unit": unit, "units": 6}.items()
    assert "Smith" not in Path("scored/predictions/test.jsonl").read_text()


@pytest.mark.parametrize("where", [[], ["hydra.run.dir=branch"]], ids=["in place", "branch"])
def test_a_change_that_no_step_is_left_for_is_refused(smoke, train, where):
    smoke("+freeze=encoder", "trainer.epochs=1", "hydra.run.dir=run")
    stored = Path("run/config.yaml").read_text(), results("run")
    assert "trainer.epochs" in train("resume=run", "+freeze=none", *where, status=1).err
    assert (Path("run/config.yaml").read_text(), results("run")) == stored
    train("resume=run", "data.workers=0", *where)
    train("resume=run", "+freeze=none", "trainer.epochs=2")
    assert results("run")["steps"] == 12


def test_a_stopped_run_can_be_ended_where_it_stands(smoke, train):
    smoke("trainer.stop_at=2", "hydra.run.dir=run")
    train("resume=run", "trainer.max_steps=2", "data.batch_size=2")
    assert_same(read_weights("run"), read_weights(checkpoint("run", 2)))
    assert results("run")["steps"] == 2


@pytest.mark.parametrize(("start", "every", "is_empty"), [(3, 1, True), (0, 4, True), (2, 2, True), (1, 2, False)])
def test_a_running_average_that_would_stay_empty_is_refused_before_training(smoke, start, every, is_empty):
    keys = ["average=ema", f"average.start={start}", f"average.every={every}", "trainer.max_steps=3"]
    done = smoke(*keys, "hydra.run.dir=run", status=int(is_empty))
    assert "average.start" in done.err if is_empty else "candidates" in results("run")
    assert Path("run/metrics.jsonl").exists() != is_empty


@pytest.mark.parametrize("task", ["asr", "translation"])
def test_fine_tuning_random_weights_is_refused(script, task):
    assert "init=RUN" in script(f"{task}/train", f"+experiment={task}/finetune", "data=smoke", status=1).err
