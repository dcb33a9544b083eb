import os
import shutil
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from safetensors.torch import load_file

from frostline.core import read_weights

from commands import checkpoint, lines, results, saved_steps
from toy import assert_same, changed

pytestmark = pytest.mark.usefixtures("short_window")


def moments(run, step):
    files = [checkpoint(run, step) / f"{name}.safetensors" for name in ("optimizer", "parked")]
    return {name: tensor for file in files if file.exists() for name, tensor in load_file(file).items()}


def encoder_moved(run, first, last):
    names = changed(*(read_weights(checkpoint(run, step)) for step in (first, last)))
    return any(name.startswith("model.encoder") for name in names)


@pytest.mark.parametrize("workers", [0, 2])
def test_stopping_inside_and_at_the_end_of_an_epoch_changes_nothing(smoke, train, workers):
    settings = ["+freeze=gradual", "data.augment=true", "trainer.epochs=2"]
    smoke(*settings, "hydra.run.dir=whole")
    smoke(*settings, f"data.workers={workers}", "trainer.stop_at=3", "hydra.run.dir=run")
    assert not Path("run/results.json").exists()
    train("resume=run", "trainer.stop_at=6")
    train("resume=run")
    assert_same((read_weights("run"), moments("run", 12)), (read_weights("whole"), moments("whole", 12)))
    assert lines("run/metrics.jsonl") == lines("whole/metrics.jsonl")
    assert results("run")["after"] == results("whole")["after"]
    assert not list(Path().glob("outputs/asr/*"))


def test_freeze_and_unfreeze_by_resuming(smoke, train):
    smoke("trainer.stop_at=2", "trainer.keep_last=9", "hydra.run.dir=run")
    done = train("resume=run", "+freeze=encoder", "trainer.stop_at=4")
    assert "52 kept, 0 fresh, 36 parked, 0 dropped" in done.err
    assert not encoder_moved("run", 2, 4)
    assert_same(*({k: v for k, v in moments("run", step).items() if "model.encoder" in k} for step in (2, 4)))
    train("resume=run", "trainer.stop_at=5")
    assert not encoder_moved("run", 4, 5)
    assert "88 kept, 0 fresh, 0 parked" in train("resume=run", "+freeze=none", "trainer.stop_at=6").err
    assert encoder_moved("run", 5, 6)
    assert moments("run", 6)["model.encoder.conv1.weight/step"] == 3
    assert lines("run/metrics.jsonl")[-1]["ramp/default"] == 0.1


def test_a_named_group_replaces_its_section_and_keys_win(smoke, train):
    smoke(
        "+freeze=encoder", "freeze.keep=[encoder.conv1]", "schedule=constant", "trainer.stop_at=2", "hydra.run.dir=run"
    )
    changes = ["+freeze=decoder", "optim.lr=0.5e-3", "groups.rules=[{match:encoder.conv1,lr:1e-6}]"]
    assert "2 kept, 34 fresh, 52 parked" in train("resume=run", *changes, "trainer.stop_at=3").err
    config, row = OmegaConf.load("run/config.yaml"), lines("run/metrics.jsonl")[-1]
    assert (list(config.freeze.rules), config.freeze.keep, config.model.name) == (["decoder"], [], "smoke")
    assert (row["lr/default"], row["lr/encoder.conv1"]) == (0.5e-3, 1e-6)


def test_another_optimizer_is_refused_until_reset(smoke, train):
    smoke("trainer.stop_at=2", "hydra.run.dir=run")
    config = Path("run/config.yaml").read_text()
    assert "trainer.reset_optimizer=true" in train("resume=run", "optim=sgd", status=1).err
    assert Path("run/config.yaml").read_text() == config
    reset = ["optim=sgd", "trainer.reset_optimizer=true", "trainer.stop_at=3"]
    assert "0 kept, 88 fresh, 0 parked, 88 dropped" in train("resume=run", *reset).err
    assert "88 kept" in train("resume=run").err


def test_a_copied_checkpoint_branches_with_nothing_else(smoke, train):
    smoke("trainer.epochs=2", "+freeze=encoder", "hydra.run.dir=run")
    shutil.copytree(checkpoint("run", 6), "copy")
    expected = read_weights("run")
    shutil.rmtree("run")
    train("resume=copy")
    (branch,) = Path("outputs/asr").iterdir()
    assert_same(read_weights(branch), expected)
    assert saved_steps(branch) == [12]


def test_auto_starts_continues_and_then_only_reports(smoke):
    command = ["resume=auto", "hydra.run.dir=run", "trainer.epochs=1"]
    smoke(*command, "trainer.stop_at=2")
    assert "step 2" in smoke(*command).err
    before = {file: file.stat().st_mtime_ns for file in Path("run").rglob("[!.]*.*")}
    assert "valid WER" in smoke(*command).out
    assert {file: file.stat().st_mtime_ns for file in Path("run").rglob("[!.]*.*")} == before


def test_init_and_its_key_map_are_not_applied_again(smoke, train):
    smoke("trainer.max_steps=1", "hydra.run.dir=start")
    settings = ["init=start", "keymap.skip=[decoder.layers.1]", "trainer.max_steps=4"]
    smoke(*settings, "hydra.run.dir=whole")
    smoke(*settings, "trainer.stop_at=2", "hydra.run.dir=run")
    shutil.rmtree("start")
    smoke(*settings, "resume=auto", "hydra.run.dir=run")
    assert_same(read_weights("run"), read_weights("whole"))
    assert results("run")["before"] == results("whole")["before"] is not None


def test_a_renamed_layer_resumes_with_its_moments(smoke, train, monkeypatch):
    from frostline.recipes.asr.whisper import model as whisper

    def with_old_name(*arguments, build=whisper.Whisper):
        model = build(*arguments)
        decoder = model.model.decoder
        decoder.last_norm = decoder._modules.pop("layer_norm")
        vars(decoder)["layer_norm"] = decoder.last_norm
        return model

    smoke("trainer.max_steps=4", "trainer.clip=null", "hydra.run.dir=whole")
    with monkeypatch.context() as patch:
        patch.setattr(whisper, "Whisper", with_old_name)
        smoke("trainer.max_steps=4", "trainer.clip=null", "trainer.stop_at=2", "hydra.run.dir=run")
    rule = "keymap.rename=[{old:last_norm,new:layer_norm}]"
    assert rule in train("resume=run", status=1).err
    assert "88 kept" in train("resume=run", rule).err
    assert_same((read_weights("run"), moments("run", 4)), (read_weights("whole"), moments("whole", 4)))


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(smoke, train):
    smoke("+freeze=encoder", "trainer.epochs=2", "trainer.save_every=5", "hydra.run.dir=run")
    expected, rows = read_weights("run"), lines("run/metrics.jsonl")
    os.truncate(checkpoint("run", 12) / "optimizer.safetensors", 100)
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 1')
    assert "optimizer.safetensors has 100 bytes" in train(f"resume={checkpoint('run', 12)}", status=1).err
    assert "Resuming from step-00000010" in train("resume=run").err
    assert_same(read_weights("run"), expected)
    assert lines("run/metrics.jsonl") == rows
    assert Path("run/checkpoints/step-00000012.damaged").is_dir()


def test_damage_to_the_shared_frozen_file_refuses_the_resume(smoke):
    command = ["+freeze=encoder", "resume=auto", "hydra.run.dir=run", "trainer.save_every=1"]
    smoke(*command, "trainer.stop_at=3")
    with (checkpoint("run", 1) / "frozen.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"oops")
    assert "frozen.safetensors was altered" in smoke(*command, status=1).err
    assert saved_steps("run") == [1, 2, 3]


def test_a_new_batch_size_starts_the_epoch_again(smoke, train):
    smoke("trainer.epochs=1", "trainer.stop_at=2", "hydra.run.dir=run")
    assert "epoch 1 starts again" in train("resume=run", "data.batch_size=8").err
    assert [row["samples"] for row in lines("run/metrics.jsonl")] == [4, 8, 16, 24, 32]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("trainer.stop_at=1", "trainer.stop_at=1 is not ahead"),
        ("init=run", "Give one of them"),
        ("trainer.max_steps=1", "is behind"),
    ],
)
def test_contradictions_are_refused(smoke, train, argument, message):
    smoke("trainer.stop_at=2", "hydra.run.dir=run")
    assert message in train("resume=run", argument, status=1).err


def test_results_lost_to_a_kill_are_made_again(smoke, train):
    smoke("trainer.max_steps=2", "hydra.run.dir=run")
    expected = results("run")
    Path("run/results.json").unlink()
    train("resume=run")
    assert results("run") | {"train_seconds": 0} == expected | {"train_seconds": 0}


def test_changes_that_cannot_apply_are_named(smoke, train):
    smoke("+freeze=encoder", "freeze.until=1", "trainer.max_steps=3", "trainer.stop_at=2", "hydra.run.dir=run")
    assert "freeze.until=null" in train("resume=run", "freeze.patterns=[decoder.layers]", status=1).err
    train("resume=run")
    assert "trainer.max_steps" in train("resume=run", "optim.lr=0.5", status=1).err


def test_a_sweep_continues_only_with_its_own_jobs(smoke):
    sweep = ["-m", "+freeze=gradual,none", "trainer.max_steps=2", "hydra.sweep.dir=sweep"]
    smoke(*sweep, "optim.lr=1e-2,1e-9", "trainer.stop_at=1")
    assert "already holds a sweep" in smoke(*sweep, "optim.lr=1e-2,1e-9", status=1).err
    assert smoke(*sweep, "optim.lr=1e-9,1e-2", "resume=auto", status=1).err.count("job of another optim.lr") == 4
    assert smoke(*sweep, "optim.lr=1e-2,1e-9", "resume=auto").out.count("finished") == 4


def test_files_that_no_run_wrote_are_safe(smoke):
    for file in ("mine/predictions/my.jsonl", "other/metrics.jsonl"):
        Path(file).parent.mkdir(parents=True)
        Path(file).write_text("mine")
    smoke("trainer.max_steps=1", "hydra.run.dir=mine")
    assert "not a run" in smoke("resume=other", status=1).err
    assert Path("mine/predictions/my.jsonl").read_text() == Path("other/metrics.jsonl").read_text() == "mine"


def test_each_rule_has_steps_of_its_own_which_a_resume_can_move(smoke, train):
    rules = ["freeze.rules.a={match:[encoder],until:2}", "freeze.rules.b.match=encoder", "freeze.rules.b.start=4"]
    smoke(*rules, "trainer.max_steps=6", "trainer.stop_at=1", "hydra.run.dir=run")
    train("resume=run", "freeze.rules.a.until=3")
    sizes = [row["trainable"] for row in lines("run/metrics.jsonl")]
    assert [size > sizes[0] for size in sizes] == [False, False, False, True, False, False]
