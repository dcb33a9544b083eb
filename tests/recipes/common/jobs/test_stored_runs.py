"""A stored run meets changed data, another user, and odd paths."""

import os
import shutil
import signal
from pathlib import Path

import pyarrow.parquet
import pytest
import soundfile
import yaml

from frostline.core import read_weights
from frostline.recipes.asr.demos import smoke as speech

from clips import write
from commands import ROOT, checkpoint, lines, results, saved_steps
from encoders import encoder_folder
from toy import assert_same
from wandb_files import offline_runs

pytestmark = pytest.mark.usefixtures("short_window")

SHORT = ["trainer.epochs=1", "data.language=en"]


def own_data(folder="data"):
    shutil.copytree(speech.corpus(), folder)
    return [f"data.{split}={folder}/{split}.jsonl" for split in ("train", "valid", "test")]


def play_backwards(file):
    soundfile.write(file, soundfile.read(file)[0][::-1] / 2, 16000)


def config_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def test_training_audio_is_known_by_its_content(smoke, train):
    smoke(*own_data(), *SHORT, "trainer.stop_at=2", "hydra.run.dir=run")
    assert "starts again" not in train("resume=run", *own_data("moved"), "trainer.stop_at=3").err
    play_backwards("moved/train-3.wav")
    assert "starts again" in train("resume=run", "trainer.stop_at=4").err


def test_scores_of_replaced_test_audio_are_never_shown(smoke, train):
    smoke(*own_data(), *SHORT, "hydra.run.dir=base")
    train("init=base", *own_data("again"), *SHORT, "trainer.max_steps=1", "hydra.run.dir=run")
    assert set(results("run")["before"]) == {"valid", "test"}
    play_backwards("again/test-0.wav")
    assert "test data has changed" in train("resume=run").err
    assert set(results("run")["before"]) == {"valid"}
    assert "is unchanged" in train("resume=run").out


def test_a_clip_that_is_overwritten_in_a_run_does_not_spoil_the_cache(smoke, monkeypatch):
    from frostline.recipes.common.run.folder import RunFolder

    settings = ["+freeze=encoder", "trainer.epochs=2", "data.language=en", "cache.dir=cache"]
    record = RunFolder.log

    def overwriting(folder, row):
        record(folder, row)
        if row["step"] == 6:
            shutil.rmtree("cache")
            play_backwards("data/train-3.wav")

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "log", overwriting)
        done = smoke(*settings, *own_data())
    smoke(*settings, "hydra.run.dir=cached")
    smoke(*settings, "cache.dir=other", "hydra.run.dir=fresh")
    assert lines("cached/metrics.jsonl") == lines("fresh/metrics.jsonl")
    assert "train-3.wav has changed" in done.err


def test_a_signals_checkpoint_is_not_among_the_last_to_merge(smoke, train, average, monkeypatch):
    from frostline.recipes.common.run.folder import RunFolder

    record = RunFolder.log
    monkeypatch.setattr(
        RunFolder,
        "log",
        lambda *given: record(*given) or (given[1]["step"] == 5 and os.kill(os.getpid(), signal.SIGTERM)),
    )
    smoke("trainer.max_steps=6", "trainer.save_every=2", "hydra.run.dir=run", status=143)
    train("resume=run")
    assert "steps 4, 6" in average("run=run", "merge.k=2", "dry_run=true").out


@pytest.mark.parametrize("text", ["${oc.env:SECRET}", r"\${oc.env:SECRET}", "${"])
def test_a_stored_config_is_never_interpolated(smoke, train, monkeypatch, text):
    monkeypatch.setenv("SECRET", "hunter2")
    smoke("trainer.stop_at=1", "hydra.run.dir=run")
    config = config_of("run")
    config["wandb"]["name"] = text
    write("run/config.yaml", yaml.safe_dump(config))
    train("resume=run", "trainer.stop_at=2")
    assert config_of("run")["wandb"]["name"] == text


def test_someone_elses_run_has_no_say_over_wandb_or_the_cache(smoke, train, script, monkeypatch, tmp_path):
    theirs = ["wandb.mode=offline", "wandb.entity=them", "wandb.project=theirs", "cache.dir=their-cache"]
    smoke(*theirs, "+freeze=encoder", "trainer.stop_at=1", "hydra.run.dir=run")
    Path("run").rename("moved")
    assert "are dropped" not in train("resume=moved", "trainer.stop_at=2").err
    ((first, _),) = {(run.id, run.project) for run in offline_runs("moved")}
    shutil.rmtree("their-cache")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    done = [script("asr/evaluate", "run=moved"), script("export", "moved", "--out", "out", "--clips", "0")]
    done.append(train("resume=moved", "trainer.stop_at=3"))
    assert all("wandb.entity, wandb.project, cache.dir" in one.err for one in done[::2])
    assert not Path("their-cache").exists()
    later = [run for run in offline_runs(".") if run.id != first]
    assert [run.project for run in later] == ["frostline"] * 2


def test_nothing_is_written_through_a_link_in_a_foreign_run(train):
    shutil.copytree(ROOT / "tests/fixtures/format-1/run", "run")
    Path("mine").mkdir()
    Path("run/predictions").symlink_to("../mine")
    assert "leads out of" in train("resume=run", status=1).err


def test_a_path_that_exists_is_not_interpolated(smoke, train):
    Path("runs ${b}").mkdir()
    smoke(*own_data("data ${a}"), *SHORT, "seed=3", "trainer.stop_at=1", "hydra.run.dir=runs ${b}/3")
    train("resume=runs ${b}/3", "trainer.stop_at=2")
    assert saved_steps("runs ${b}/3") == [1, 2]
    Path("runs ${b}").rename("base")
    assert "base/3" in smoke("seed=3", "init=base/${seed}", "dry_run=true").err


def test_the_plan_tells_the_disk_and_a_finished_run_can_be_cut_down(smoke, train, script):
    out = smoke("trainer.epochs=3", "hydra.run.dir=run").out
    planned = float(out.partition("Disk:  about ")[2].split()[0]) * 1e6
    taken = lambda: sum(file.stat().st_size for file in Path("run").rglob("*.safetensors"))  # noqa: E731
    assert planned == pytest.approx(taken(), rel=0.15)
    before = read_weights("run")
    script("prune", "run")
    assert (saved_steps("run"), taken() < planned / 4) == ([18], True)
    assert_same(read_weights("run"), before)
    assert "is unchanged" in train("resume=run").out
    assert "Nothing was deleted" in script("prune", checkpoint("run", 18), status=1).err


def test_patience_makes_the_best_checkpoint_the_result(smoke, train, script):
    smoke("trainer.patience=1", "optim.lr=3e-2", "trainer.epochs=30", "hydra.run.dir=run")
    found = results("run")
    scores = {checkpoint("", row["step"]): row["valid/wer"] for row in lines("run/metrics.jsonl") if "valid/wer" in row}
    assert len(scores) < 30
    assert scores[Path(found["checkpoint"])] == min(scores.values())
    assert_same(read_weights("run"), read_weights(Path("run", found["checkpoint"])))
    assert "Raise trainer.patience" in train("resume=run").out


def test_validation_and_scoring_show_their_progress(smoke, monkeypatch):
    monkeypatch.setattr("frostline.recipes.common.cli.console._SECONDS_BETWEEN_LINES", 0)
    err = smoke("trainer.max_steps=1").err
    assert "validating 2/2" in err
    assert "scoring test 2/2" in err


def test_messages_name_the_way_out(train, script):
    write("presets/mine.yaml", "seed: 3")
    assert "defaults: [asr, _self_]" in train("--config-dir=presets", "--config-name=mine", status=1).err
    write("presets/mine.yaml", "defaults: [asr, _self_]\nseed: 3")
    train("--config-dir=presets", "--config-name=mine", "+experiment=asr/smoke", "dry_run=true")
    assert "args_no_hyphens" in train("--optim.lr=0.1", status=1).err
    done = script("translation/train", "+experiment=translation/finetune", "data=smoke", status=1)
    assert "nothing to fine-tune" in done.err


def test_a_test_split_that_appears_beside_the_training_data_is_not_scored(script):
    def shard(name, texts):
        Path("corpus").mkdir(exist_ok=True)
        table = pyarrow.table({"text": texts, "label": [text.split()[0] for text in texts]})
        pyarrow.parquet.write_table(table, f"corpus/{name}.parquet")

    texts = [f"{verb} my {number}" for verb in ("pay", "drop") for number in range(10)]
    shard("train", texts)
    model = f"model.name={encoder_folder('encoder')}"
    script("classification/train", model, "data.train=corpus", "trainer.max_steps=1", "hydra.run.dir=run")
    shard("test", texts[:4])
    script("classification/evaluate", "run=run", "hydra.run.dir=scored")
    assert set(results("scored")["after"]) == {"valid"}
