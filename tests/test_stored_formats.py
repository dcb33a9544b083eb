"""What earlier releases stored must open for ever. The files in fixtures/ are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import soundfile
import torch
import transformers
import yaml
from torch import nn

from frostline.core import RunningAverage, build_optimizer, load_checkpoint, read_weights
from frostline.recipes.asr.demos import smoke as speech
from frostline.recipes.translation.data import smoke as text
from frostline.tools import cli

from commands import checkpoint, hypotheses, lines, results, saved_steps
from toy import assert_same, changed, moments, weights

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
RELEASES = Path(__file__).parent / "fixtures/releases"


def small_model():
    model = nn.ModuleDict({"encoder": nn.BatchNorm1d(2), "embed": nn.Embedding(3, 2), "head": nn.Linear(2, 3)})
    model.head.weight = model.embed.weight
    return model


def test_a_format_1_checkpoint_opens_whole():
    """Two SGD steps (rate 1, momentum 0.5) on gradients of 1, from weights of 0. The encoder took only the first."""
    model = small_model()
    optimizer, average = build_optimizer(model, torch.optim.SGD, momentum=0.5), RunningAverage(model, window=1)
    restored = load_checkpoint(FORMAT_1 / "checkpoint", model, optimizer, average=average)

    def values(tensors):
        return {name: set(tensor.flatten().tolist()) for name, tensor in tensors.items()}

    fixed = {"encoder.running_mean": {0}, "encoder.running_var": {1}, "encoder.num_batches_tracked": {0}}
    fixed |= {"encoder.weight": {-1}, "encoder.bias": {-1}}
    trained = ["embed.weight", "head.weight", "head.bias"]
    assert values(weights(model)) == fixed | {name: {-2.5} for name in trained}
    assert list(values(moments(model, optimizer)).values()) == [{1}, {1}, {1.5}, {1.5}]
    with average.applied():
        assert values(weights(model)) == fixed | {name: {-1.75} for name in trained}
    assert (restored.step, set(restored.frozen)) == (2, set(fixed))
    assert_same(restored.state, {"best": (float("inf"), torch.tensor([1, 2]))})


def test_a_format_1_run_resumes_averages_and_reports(train, average):
    shutil.copytree(FORMAT_1 / "run", "run")
    before = read_weights("run")
    assert "2 kept, 0 fresh, 38 parked, 0 dropped" in train("resume=run").err
    assert changed(before, read_weights("run")) == {"head.weight", "head.bias"}
    assert [row["samples"] for row in lines("run/metrics.jsonl")] == [4, 8, 12, 16]
    assert set(results("run")["candidates"]) == {"live", "averaged"}
    average("run=run", "merge=interval", "merge.k=1")
    train("report", "run", command=cli.main)


RUNS = [str(run.relative_to(RELEASES)) for run in sorted(RELEASES.glob("*/*")) if run.is_dir()]
TASKS = {"whisper": "asr", "conformer": "asr", "translation": "translation", "classifier": "classification"}
#: Trained and scored on a window that no other program has, so its recorded figures no longer hold.
TRIMMED = "f1606b4/whisper"
#: These had finished. The others stopped inside an epoch.
LONGER = {"f1606b4/conformer": "trainer.epochs=15", "f1606b4/translation": "trainer.epochs=31"}


def recorded(run):
    """A copy of the run, and what the release that made it gave for it."""
    shutil.copytree(RELEASES / run, "run")
    return json.loads((RELEASES / run).with_name("expected.json").read_text("utf-8"))[Path(run).name]


def scores(run):
    found = results(run)
    return {split: values[found["metric"]] for split, values in found["after"].items()}


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_is_scored_resumed_averaged_and_exported(script, run):
    expected, task = recorded(run), TASKS[Path(run).name]
    script(f"{task}/evaluate", "run=run", "hydra.run.dir=scored")
    if run != TRIMMED:
        assert scores("scored") == pytest.approx(expected["scores"])
        assert hypotheses("scored") == expected["test"]

    done = len(lines("run/metrics.jsonl"))
    longer = [LONGER[run]] if run in LONGER else []
    assert "0 fresh" in script(f"{task}/train", "resume=run", "trainer.keep_last=2", *longer).err
    losses = [row["train/loss"] for row in lines("run/metrics.jsonl")[done:]]
    if run != TRIMMED:
        assert losses == pytest.approx(expected["resumed_losses"], rel=1e-3)

    last_two = [read_weights(checkpoint("run", step)) for step in saved_steps("run")[-2:]]
    script(f"{task}/average", "run=run", "merge.k=2", "hydra.run.dir=mean")
    mean = read_weights("mean")
    moved = [name for name in changed(*last_two) if "lora" not in name and mean[name].is_floating_point()]
    assert moved
    for name in moved:
        torch.testing.assert_close(mean[name], (last_two[0][name] + last_two[1][name]) / 2)

    script("export", "mean", "--out", "model")
    script(f"{task}/evaluate", "run=model", *demo_of(task), "hydra.run.dir=exported")
    assert hypotheses("exported") == hypotheses("mean")


def demo_of(task):
    return [] if task == "classification" else ["data=smoke"]


def test_a_run_at_the_trimmed_window_now_hears_30_s_as_in_transformers(script):
    recorded(TRIMMED)
    assert "model.window=trim is gone" in script("asr/evaluate", "run=run", "hydra.run.dir=scored").err
    script("export", "run", "--out", "model")
    recogniser = transformers.pipeline("automatic-speech-recognition", "model", device="cpu")
    for clip, ours in hypotheses("scored").items():
        samples = soundfile.read(speech.corpus() / f"{clip}.wav", dtype="float32")[0]
        assert recogniser(samples, generate_kwargs={"num_beams": 1, "max_new_tokens": 6})["text"].strip() == ours
    assert "window merged" in script("asr/train", "resume=run", "dry_run=true").out


@pytest.mark.parametrize("run", [TRIMMED, "5ad2a85/whisper"])
def test_a_new_run_from_a_stored_one_has_todays_defaults(train, run):
    recorded(run)
    train("init=run", "data=smoke", "trainer.stop_at=1", "hydra.run.dir=new")
    model = yaml.safe_load(Path("new/config.yaml").read_text())["model"]
    assert (model["window"], model["long_audio"], model["embedding_rows"]) == ("merged", True, "corpus")


def test_an_average_of_stored_checkpoints_alone_is_exported(script):
    recorded("f1606b4/conformer")
    script("asr/average", "run=run", "merge.k=2", "hydra.run.dir=mean")
    script("export", "mean", "--out", "model")
    assert_same(read_weights("model"), read_weights("mean"))


def test_a_stored_run_transcribes(script):
    expected = recorded("f1606b4/conformer")["test"]
    files = [speech.corpus() / f"{clip}.wav" for clip in expected]
    out = script("asr/transcribe", "run=run", f"audio=[{','.join(map(str, files))}]").out
    assert [line.split("\t")[1] for line in out.splitlines()] == list(expected.values())


def test_a_stored_run_translates(script):
    expected = recorded("f1606b4/translation")["test"]
    out = script("translation/translate", "run=run", f"input={text.corpus() / 'test.en'}").out
    assert {f"test.en:{number}": line for number, line in enumerate(out.splitlines(), 1)} == expected
