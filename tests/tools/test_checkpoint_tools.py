import argparse
import functools
import itertools
import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from frostline.core import freeze, save_checkpoint
from frostline.tools import cli

from commands import ROOT, lines, run_in_process, run_python
from toy import Net, assert_same, weights

pytestmark = pytest.mark.usefixtures("short_window")

frostline = functools.partial(run_in_process, command=cli.main)


def rows(output):
    return {row[0]: row[1:] for line in output.splitlines() if (row := re.split(r"\s\s+", line))}


def test_inspect_shows_parts_step_and_frozen_set(tmp_path):
    model = Net()
    freeze(model, "encoder", keep="encoder.2")
    save_checkpoint(tmp_path, model, step=7)
    out = run_python(ROOT / "tools/inspect_checkpoint.py", tmp_path).out
    assert "step 7" in out
    assert "Tied: embed.weight = head.weight" in out
    assert rows(out)["encoder"] == ["21", "111", "float32,int64", "14 of 21"]
    assert rows(out)["total"][:2] == ["24", "175"]
    assert rows(frostline("inspect-checkpoint", tmp_path, "--select", "encoder.0:2").out)["encoder.1"][-1] == "all"


def test_diff_measures_each_part_through_the_key_map(tmp_path):
    model = Net()
    torch.save({f"module.{name}": tensor for name, tensor in weights(model).items()}, tmp_path / "old.pt")
    largest = max(float(parameter.detach().abs().max()) for parameter in model.decoder.parameters())
    for parameter in model.decoder.parameters():
        parameter.data *= 1.5
    save_checkpoint(tmp_path / "new", model)
    found = rows(frostline("inspect-checkpoint", tmp_path / "new", "--diff", tmp_path / "old.pt").out)
    assert found["encoder"][-3:] == ["identical", "0", "0"]
    assert found["decoder"][-3:] == ["2 of 2", "0.5", f"{largest / 2:.3g}"]


def test_convert_writes_clean_names_from_a_legacy_pickle(tmp_path):
    names = {
        "module.enc.mutihead_attn.weight": "encoder.multihead_attn.weight",
        "module.LayerNorm.gamma": "LayerNorm.weight",
        "module.spectral.weight_v": "spectral.weight_v",
        "module.block.gamma": "block.gamma",
        "module.conv.weight_g": "conv.parametrizations.weight.original0",
    }
    tensors = {name: torch.rand(2, 3).T for name in [*names, "module.junk"]}
    torch.save({"model": tensors, "opt": argparse.Namespace()}, tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    out = tmp_path / "out.safetensors"
    done = run_python(
        ROOT / "tools/convert_checkpoint.py",
        tmp_path / "a.pt",
        "--out",
        out,
        "--rename",
        "enc=encoder",
        "--skip",
        "junk",
    )
    assert_same(load_file(out), {new: tensors[old] for old, new in names.items()})
    assert done.err.count("renamed module.") == 5


def test_convert_toward_another_files_names(tmp_path):
    save_file({"bn.gamma": torch.ones(1), "conv.weight_g": torch.ones(2)}, tmp_path / "old.safetensors")
    save_file({"bn.weight": torch.zeros(1), "conv.weight_g": torch.zeros(2)}, tmp_path / "like.safetensors")
    out = tmp_path / "out.safetensors"
    frostline("convert-checkpoint", tmp_path / "old.safetensors", "--like", tmp_path / "like.safetensors", "--out", out)
    assert_same(load_file(out), {"bn.weight": torch.ones(1), "conv.weight_g": torch.ones(2)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect-checkpoint absent", "absent"),
        ("inspect-checkpoint a.safetensors --select z", "matches no tensor"),
        ("convert-checkpoint a.safetensors --out a.safetensors", "--force"),
        ("convert-checkpoint a.safetensors --out b.pt", ".safetensors"),
        ("convert-checkpoint a.safetensors --out b.safetensors --rename x", "OLD=NEW"),
        ("convert-checkpoint a.safetensors --out b.safetensors --rename x=y", "both land on y"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    save_file({"x": torch.ones(1), "y": torch.ones(1)}, "a.safetensors")
    assert message in frostline(*arguments.split(), status=1).err
    assert [file.name for file in tmp_path.iterdir()] == ["a.safetensors"]


def test_an_unknown_command():
    assert "Did you mean 'train asr'" in frostline("train", "ars", status=2).err


def test_average_other_toolkits_files_with_the_rename_that_it_proposes(tmp_path):
    torch.save({"model": {"enc.w": torch.zeros(2)}}, tmp_path / "a.pt")
    save_file({"encoder.w": torch.full((2,), 4.0)}, tmp_path / "b.safetensors")
    arguments = [
        tmp_path / "a.pt",
        tmp_path / "b.safetensors",
        "--weights",
        1,
        3,
        "--out",
        tmp_path / "out.safetensors",
    ]
    proposal = frostline("average-checkpoints", *arguments, status=1).err.partition("pass ")[2].split()
    run_python(ROOT / "tools/average_checkpoints.py", *arguments, *proposal)
    assert_same(load_file(tmp_path / "out.safetensors"), {"encoder.w": torch.full((2,), 3.0)})
    assert "--force" in frostline("average-checkpoints", *arguments, *proposal, status=1).err


def test_fsdd_manifests_hold_a_speaker_out(tmp_path):
    (tmp_path / "recordings").mkdir()
    for speaker, take in itertools.product("ab", range(20)):
        (tmp_path / f"recordings/7_{speaker}_{take}.wav").touch()
    frostline("make-fsdd-manifests", tmp_path, "--hold-out", "b", "--out", tmp_path)
    found = {file.stem: sorted(int(row["id"][4:]) for row in lines(file)) for file in tmp_path.glob("*.jsonl")}
    takes = list(range(20))
    assert [found[split] for split in ("test", "valid", "train")] == [takes[:5], takes[5:10], takes[10:]]
    assert [found[f"adapt_{s}"] for s in ("valid", "train", "test")] == [
        takes[5:10],
        takes[10:15],
        takes[:5] + takes[15:],
    ]
    assert {(row["id"][2], row["text"]) for row in lines(tmp_path / "train.jsonl")} == {("a", "seven")}
