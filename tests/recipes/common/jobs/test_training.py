"""The command, from its arguments to its run folder."""

import json
import shlex
from pathlib import Path

import jiwer
import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file

from frostline.core import read_weights

from commands import checkpoint, lines, results, saved_steps
from toy import assert_same, changed

pytestmark = pytest.mark.usefixtures("short_window")

PARTS = {"encoder": ("model.encoder",), "decoder": ("model.decoder", "proj_out")}
PARTS["embeddings"] = ("model.decoder.embed_tokens", "proj_out")
POSITIONS = "model.encoder.embed_positions.weight"


def pasted(message, key):
    """The argument for ``key`` that a message offers, as the shell would pass it on."""
    line = next(line for line in message.splitlines() if f"{key}=" in line)
    return shlex.split(line.rpartition("pass ")[2])[0]


def test_the_run_folder(smoke):
    done = smoke("+freeze=encoder", "hydra.run.dir=run")
    found, rows = results("run"), lines("run/metrics.jsonl")
    assert (found["metric"], found["steps"], found["before"]) == ("wer", 30, None)
    best = min((row for row in reversed(rows) if "valid/wer" in row), key=lambda row: row["valid/wer"])
    assert found["checkpoint"] == f"checkpoints/step-{best['step']:08d}"
    assert found["data"]["train"] == {"used": 24, "skipped": 0}
    assert [row["step"] for row in rows] == list(range(1, 31))
    assert rows[-1]["train/loss"] < rows[0]["train/loss"] * 0.7
    assert saved_steps("run") == [6, 12, 18, 24, 30]
    for split in ("valid", "test"):
        predictions = lines(f"run/predictions/{split}.jsonl")
        assert sorted(row["id"] for row in predictions) == [f"{split}-{number}" for number in range(7)]
        raw = jiwer.wer(*([row[key] for row in predictions] for key in ("reference", "hypothesis")))
        assert found["after"][split]["wer_raw"] == pytest.approx(100 * raw)
    assert OmegaConf.load("run/config.yaml").wandb.project == "frostline"
    assert "+freeze=encoder" in done.out
    smoke("resume=run", "trainer.epochs=6")
    assert results("run")["steps"] == 36


@pytest.mark.parametrize("presets", ["none", "encoder", "decoder", "embeddings", "[encoder,embeddings]"])
def test_a_preset_freezes_its_part_and_nothing_else(smoke, presets):
    smoke("hydra.run.dir=start", "trainer.max_steps=1")
    smoke("init=start", f"+freeze={presets}", "freeze.allow_random=false", "trainer.epochs=2", "hydra.run.dir=run")
    before, after = read_weights("start"), read_weights("run")
    frozen = tuple(prefix for part, prefixes in PARTS.items() if part in presets for prefix in prefixes)
    assert changed(before, after) == {name for name in before if not name.startswith((*frozen, POSITIONS))}
    assert results("run")["before"] == results("start")["after"]


def test_the_gradual_preset_thaws_from_the_top_and_spares_fixed_tensors(smoke):
    smoke(
        "+freeze=gradual", "trainer.max_steps=12", "trainer.save_every=1", "trainer.keep_last=99", "hydra.run.dir=run"
    )
    history = [read_weights(checkpoint("run", step)) for step in range(1, 13)]

    def first_change(name):
        return next((step for step, now in enumerate(history, 1) if not torch.equal(now[name], history[0][name])), None)

    names = ["layers.1.fc1.weight", "layers.0.fc1.weight", "conv1.weight", "embed_positions.weight"]
    assert [first_change(f"model.encoder.{name}") for name in names] == [3, 5, 7, None]


def test_freezing_random_weights_is_refused(train, smoke):
    message = train("model=whisper_smoke", "data=smoke", "+freeze=encoder", status=1).err
    assert "init=" in message
    assert "freeze.allow_random=true" in message
    smoke("hydra.run.dir=start", "trainer.max_steps=1")
    skipping = ["init=start", "keymap.skip=[encoder.conv1]", "+freeze=encoder", "freeze.allow_random=false"]
    assert "random weights: model.encoder.conv1" in smoke(*skipping, status=1).err


def test_a_dry_run_shows_the_plan_and_writes_nothing(smoke):
    own = ["freeze.keep=[encoder.layers.-1]", "groups=no_decay", "groups.rules=[{match:encoder,lr:1e-5}]"]
    rows = [" ".join(line.split()) for line in smoke("freeze=encoder", *own, "dry_run=true").out.splitlines()]
    assert "encoder 22 35.4k frozen +freeze=encoder" in rows
    assert "encoder 9 320 trains 1e-05 no_decay+encoder" in rows
    assert not list(Path().glob("outputs/asr/*"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32(smoke, precision):
    for name in ("fp32", precision):
        smoke(f"trainer.precision={name}", "trainer.max_steps=3", "model.dropout=0", f"hydra.run.dir={name}")
    full, mixed = (lines(f"{name}/metrics.jsonl")[0]["train/loss"] for name in ("fp32", precision))
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.02)


@pytest.mark.parametrize(
    "preset", ["optim=adam", "optim=sgd", "optim=adafactor", "groups=layer_decay", "groups=slow_encoder"]
)
def test_a_preset_changes_the_step(smoke, preset):
    for run, more in {"plain": [], "preset": [preset]}.items():
        smoke(*more, "optim.lr=1e-2", "trainer.stop_at=2", f"hydra.run.dir={run}")
    assert "model.encoder.conv1.weight" in changed(read_weights("plain"), read_weights("preset"))


def test_init_with_legacy_and_renamed_keys(smoke):
    smoke("hydra.run.dir=start", "trainer.max_steps=1")
    tensors = read_weights("start")
    legacy = {
        "module." + name.replace("fc1", "dense").replace("norm.weight", "norm.gamma"): t for name, t in tensors.items()
    }
    torch.save({"state_dict": legacy}, "época=3,a.ckpt")
    arguments = ["init=época=3,a.ckpt", "+freeze=encoder", "trainer.max_steps=1", "hydra.run.dir=run"]
    done = smoke(*arguments, pasted(smoke(*arguments, status=1).err, "keymap.rename"))
    assert done.err.count("renamed module.") == len(tensors)
    assert not [name for name in changed(tensors, read_weights("run")) if name.startswith("model.encoder")]


OPENAI_LAYER = {
    "self_attn.": "attn.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn.": "cross_attn.",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "final_layer_norm": "mlp_ln",
    "layers": "blocks",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "model.": "",
}


def openai_name(name):
    for ours, theirs in OPENAI_LAYER.items():
        name = name.replace(ours, theirs)
    return name


@pytest.mark.parametrize(("preset", "rename"), [("openai_whisper", openai_name), ("lightning", "model.{}".format)])
def test_keymap_presets(smoke, preset, rename):
    smoke("hydra.run.dir=start", "trainer.max_steps=1")
    tensors = read_weights("start")
    save_file(
        {rename(name): t.clone() for name, t in tensors.items() if rename(name) != "proj_out.weight"},
        "theirs.safetensors",
    )
    done = smoke(
        "init=theirs.safetensors", f"keymap={preset}", "optim.lr=0", "trainer.max_steps=1", "hydra.run.dir=run"
    )
    assert_same(read_weights("run"), tensors)
    assert "renamed nothing" not in done.err


def test_a_used_or_locked_folder_is_refused_and_untouched(smoke):
    from frostline.recipes.common.run.folder import RunFolder

    smoke("hydra.run.dir=run", "trainer.max_steps=1")
    before = {file: file.read_bytes() for file in Path("run").rglob("[!.]*.*")}
    assert "resume=" in smoke("hydra.run.dir=run", "seed=5", status=1).err
    with RunFolder(Path("run")).locked():
        assert "Another run is using" in smoke("resume=run", "trainer.max_steps=2", status=1).err
    assert {file: file.read_bytes() for file in Path("run").rglob("[!.]*.*")} == before


def test_runs_started_in_the_same_second_get_folders_of_their_own(smoke):
    for _ in range(3):
        smoke("trainer.max_steps=1")
    names = [folder.name for folder in Path("outputs/asr").iterdir()]
    assert len(names) == 3
    assert all(len(name) > len("2026-01-05_14-02-11") for name in names)


def test_a_loss_that_stays_nan_names_the_examples(smoke):
    done = smoke(
        "optim=sgd", "optim.lr=1e30", "trainer.clip=null", "trainer.save_every=1", "hydra.run.dir=run", status=1
    )
    assert "on the examples train-" in done.err
    assert saved_steps("run") == [1]
    assert json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["train/loss"] is None
