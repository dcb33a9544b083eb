import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from frostline.core import (
    InputError,
    build_optimizer,
    freeze,
    load_checkpoint,
    load_weights,
    merge,
    read_weights,
    save_checkpoint,
)

from toy import Net, assert_same, moments, take_steps, weights


def trained(frozen=(), cls=torch.optim.AdamW, steps=2, **options):
    model = Net()
    freeze(model, frozen)
    optimizer = build_optimizer(model, cls, **options)
    take_steps(model, optimizer, steps)
    return model, optimizer


def counts(restored):
    return [len(names) for names in (restored.kept, restored.fresh, restored.parked, restored.dropped)]


@pytest.mark.parametrize("only_trainable", [False, True])
def test_freezing_parks_moments_for_a_later_unfreeze(tmp_path, only_trainable):
    first, first_optimizer = trained()
    save_checkpoint(tmp_path / "a", first, first_optimizer, step=2)
    second, optimizer = trained(["encoder"], steps=0)
    if only_trainable:
        optimizer = torch.optim.AdamW([p for p in second.parameters() if p.requires_grad])
    restored = load_checkpoint(tmp_path / "a", second, optimizer)
    assert (restored.step, counts(restored)) == (2, [3, 0, 12, 0])
    assert "3 kept, 0 fresh, 12 parked, 0 dropped" in str(restored)
    take_steps(second, optimizer)
    save_checkpoint(tmp_path / "b", second, optimizer, step=4)
    third, third_optimizer = trained()
    assert counts(load_checkpoint(tmp_path / "b", third, third_optimizer)) == [15, 0, 0, 0]
    assert_same(moments(third, third_optimizer), moments(first, first_optimizer) | moments(second, optimizer))


def test_unfrozen_tensors_start_fresh_and_the_present_rate_wins(tmp_path):
    first, first_optimizer = trained(["encoder"], lr=1e-2)
    save_checkpoint(tmp_path, first, first_optimizer)
    model, optimizer = trained(lr=5e-4)
    assert counts(load_checkpoint(tmp_path, model, optimizer)) == [3, 12, 0, 0]
    assert_same(moments(model, optimizer), moments(first, first_optimizer))
    assert optimizer.param_groups[0]["lr"] == 5e-4
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize(
    ("change", "reason"), [({"cls": torch.optim.SGD}, "SGD"), ({"amsgrad": True}, "max_exp_avg_sq")]
)
def test_what_cannot_carry_over_is_refused_and_changes_nothing(tmp_path, change, reason):
    saved, _ = pair = trained()
    save_checkpoint(tmp_path, *pair)
    model, optimizer = trained(**change)
    before = weights(model), moments(model, optimizer)
    with pytest.raises(InputError, match=f"{reason}.*reset_optimizer=True"):
        load_checkpoint(tmp_path, model, optimizer)
    assert_same((weights(model), moments(model, optimizer)), before)
    assert counts(load_checkpoint(tmp_path, model, optimizer, reset_optimizer=True)) == [0, 15, 0, 15]
    assert_same(weights(model), weights(saved))
    assert not moments(model, optimizer)


def test_a_new_shape_is_refused_until_skipped(tmp_path):
    save_checkpoint(tmp_path, *trained())
    model = Net()
    model.decoder = nn.Linear(4, 5)
    optimizer = build_optimizer(model, torch.optim.AdamW)
    with pytest.raises(InputError, match=r"(?s)skip=\['decoder'\].*reset_optimizer"):
        load_checkpoint(tmp_path, model, optimizer)
    assert counts(load_checkpoint(tmp_path, model, optimizer, skip=["decoder"])) == [13, 2, 0, 2]


def test_a_legacy_key_takes_its_moments_along(tmp_path, caplog):
    old, new = (nn.ModuleDict({name: Net(noisy=False)}) for name in ("mutihead_attn", "multihead_attn"))
    optimizers = [torch.optim.Adam(model.parameters()) for model in (old, new)]
    take_steps(old.mutihead_attn, optimizers[0])
    save_checkpoint(tmp_path, old, optimizers[0])
    with caplog.at_level("INFO"):
        load_checkpoint(tmp_path, new, optimizers[1])
    assert_same(moments(new.multihead_attn, optimizers[1]), moments(old.mutihead_attn, optimizers[0]))
    assert len(caplog.messages) == len(new.state_dict())


def test_untied_parameters_get_moments_of_their_own(tmp_path):
    save_checkpoint(tmp_path, *trained())
    model = Net()
    model.head.weight = nn.Parameter(torch.zeros(11, 4))
    optimizer = build_optimizer(model, torch.optim.AdamW)
    load_checkpoint(tmp_path, model, optimizer)
    take_steps(model, optimizer, 1)
    assert [int(optimizer.state[p]["step"]) for p in (model.head.weight, model.embed.weight)] == [3, 3]


def test_state_and_a_modules_extra_state_come_back(tmp_path):
    class Counting(nn.Linear):
        calls = 0

        def get_extra_state(self):
            return {"calls": self.calls}

        def set_extra_state(self, state):
            self.calls = state["calls"]

    saved, model = Counting(1, 1), Counting(1, 1)
    saved.calls, state = 7, {"best": float("inf"), "nest": {1: ("é", None, [2.5, True])}, "t": torch.ones(1)}
    save_checkpoint(tmp_path, saved, state=state)
    assert (load_checkpoint(tmp_path, model).state, model.calls) == (state, 7)
    for source in (tmp_path, saved.state_dict(), merge([tmp_path], tmp_path.with_name("merged"))):
        load_weights(model := Counting(1, 1), source)
        assert model.calls == 7
    with pytest.raises(InputError, match="state/odd, a set"):
        save_checkpoint(tmp_path, model, state={"odd": {1}})


def test_frozen_tensors_are_stored_once_and_any_copy_loads(tmp_path):
    model, optimizer = trained(["encoder"])
    for step in range(3):
        take_steps(model, optimizer)
        save_checkpoint(tmp_path / "run" / str(step), model, optimizer, step=step)
    files = list(tmp_path.glob("run/*/frozen.safetensors"))
    assert (len(files), len({file.stat().st_ino for file in files})) == (3, 1)
    assert set(load_file(files[0])) == {f"encoder.{name}" for name in model.encoder.state_dict()}
    shutil.rmtree(tmp_path / "run/0")
    shutil.copytree(tmp_path / "run/2", tmp_path / "copy")
    shutil.rmtree(tmp_path / "run")
    assert_same(read_weights(tmp_path / "copy"), weights(model))
    assert len({file.stat().st_mode for file in (tmp_path / "copy").iterdir()}) == 1


@pytest.mark.parametrize("trouble", ["changed", "damaged", "no links"])
def test_the_frozen_file_is_written_anew_when_it_cannot_be_shared(tmp_path, monkeypatch, trouble):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links")

    model, _ = trained(["encoder"])
    save_checkpoint(tmp_path / "a", model)
    if trouble == "changed":
        load_weights(model, weights(model) | {"encoder.0.0.bias": torch.ones(4)})
    elif trouble == "damaged":
        flip_a_bit(tmp_path / "a/frozen.safetensors")
    else:
        monkeypatch.setattr(os, "link", refuse)
    assert_same(read_weights(save_checkpoint(tmp_path / "b", model)), weights(model))


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-5] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "frozen.safetensors", "optimizer.safetensors", "meta.json", "x.txt"]
)
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda file: os.truncate(file, 9)])
def test_damage_is_named_and_never_loaded(tmp_path, name, damage):
    save_checkpoint(tmp_path, *trained(["encoder"]), files={"x.txt": b"some vocabulary"})
    damage(tmp_path / name)
    model, optimizer = trained()
    before = weights(model)
    with pytest.raises(InputError, match=f"damaged: {name}"):
        load_checkpoint(tmp_path, model, optimizer)
    assert_same(weights(model), before)


@pytest.mark.parametrize("function", ["fsync", "rename"])
def test_a_failure_at_any_point_of_a_save_leaves_a_whole_checkpoint(tmp_path, monkeypatch, function):
    (old, optimizer), (new, _), real = trained(["encoder"]), trained(), getattr(os, function)
    for failing_call in range(20):
        folder, calls = save_checkpoint(tmp_path / f"{failing_call}/last", old, optimizer), []

        def full_disk(*arguments, calls=calls, failing_call=failing_call):
            calls.append(arguments)
            if len(calls) > failing_call:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments)

        with monkeypatch.context() as patch:
            for name in (function, function.replace("rename", "replace")):
                patch.setattr(os, name, full_disk)
            try:
                save_checkpoint(folder, new, step=1)
                break
            except OSError as error:
                assert "No space left" in str(error)
        model = Net()
        expected = new if load_checkpoint(folder, model).step else old
        assert_same(weights(model), weights(expected))
    assert 1 < failing_call < 19


def test_a_save_never_destroys_other_files(tmp_path):
    model = Net()
    (save_checkpoint(tmp_path / "a", model) / "notes.txt").write_text("mine")
    save_checkpoint(tmp_path / "a", model, step=1)
    assert (tmp_path / "a/notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="not a checkpoint"):
        save_checkpoint(tmp_path, model)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    meta = save_checkpoint(tmp_path, Net()) / "meta.json"
    meta.write_text(json.dumps(json.loads(meta.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        read_weights(tmp_path)


def test_a_compiled_model_saves_plain_names(tmp_path):
    model, optimizer = trained()
    save_checkpoint(tmp_path, torch.compile(model), optimizer)
    assert_same(read_weights(tmp_path), weights(model))
    assert counts(load_checkpoint(tmp_path, *trained())) == [15, 0, 0, 0]


@pytest.mark.parametrize("marker", ["state.safetensors", "meta.json"])
def test_a_folder_that_only_looks_like_a_checkpoint_is_never_replaced(tmp_path, marker):
    (tmp_path / marker).write_text('{"checksum": 1}')
    with pytest.raises(InputError, match="not a checkpoint"):
        save_checkpoint(tmp_path, Net())
    assert [file.name for file in tmp_path.iterdir()] == [marker]


def test_saves_to_one_folder_take_turns(tmp_path):
    model = Net()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: save_checkpoint(tmp_path / "last", model, step=step), range(12)))
    assert_same(read_weights(tmp_path / "last"), weights(model))
