"""State comes back as it was, frozen means unchanged, and an edit of the model is followed or reported."""

import copy
import errno
import os
import random
import stat

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.optim import lr_scheduler

from frostline.core import (
    FitOptions,
    FreezeRule,
    FreezeSchedule,
    Group,
    InputError,
    RunningAverage,
    build_optimizer,
    fit,
    freeze,
    load_checkpoint,
    load_weights,
    read_weights,
    save_checkpoint,
    selectors,
)

from toy import Toy, assert_same, changed, weights


def two_parts(encoder=None):
    encoder = encoder or nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    model = nn.Sequential()
    model.encoder, model.head = encoder, nn.Linear(4, 2)
    return model


def step(model, optimizer, shape=(8, 4), seed=0):
    optimizer.zero_grad()
    model(torch.randn(shape, generator=torch.Generator().manual_seed(seed))).square().mean().backward()
    optimizer.step()


def adamw(model, **options):
    return build_optimizer(model, torch.optim.AdamW, lr=0.1, **options)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def random_model(seed, last="head"):
    """With ties, buffers and memory layouts by chance."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    blocks = [nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)) for _ in range(rng.randint(2, 4))]
    for block in blocks:
        block.to(memory_format=rng.choice([torch.channels_last, torch.contiguous_format]))
    if rng.random() < 0.5:
        blocks[-1][0].weight = blocks[0][0].weight
    model = nn.Sequential()
    model.body = nn.Sequential(*blocks)
    model.add_module(last, nn.Linear(5, 5))
    getattr(model, last).weight = nn.Parameter(torch.randn(5, 5).T)
    frozen = [f"body.{number}" for number in range(len(blocks)) if rng.random() < 0.4]
    freeze(model, frozen, tied=rng.choice(["freeze", "train"]))
    optimizer = adamw(model, fused=rng.random() < 0.7)
    return model, optimizer, RunningAverage(model, rng.choice([0.9, None]))


@pytest.mark.parametrize("seed", range(12))
def test_any_model_stopped_and_renamed_ends_as_the_unbroken_run(tmp_path, caplog, seed):
    def train(model, optimizer, average, steps):
        for number in steps:
            step(model, optimizer, (4, 3, 5, 5), number)
            average.update()
        with average.applied():
            mean = list(weights(model).values())
        return list(weights(model).values()), mean

    stop, name = random.Random(seed).randint(1, 4), random.Random(seed).choice(["head", "output"])
    first, second = random_model(seed), random_model(seed, name)
    train(*first, range(stop))
    save_checkpoint(tmp_path / "saved", *first[:2], average=first[2])
    load_checkpoint(tmp_path / "saved", *second[:2], average=second[2], rename={"head": name})
    assert_same(train(*second, range(stop, 5)), train(*random_model(seed), range(5)))
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.5),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9),
        lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, factor=0.5),
    ],
)
def test_a_torch_scheduler_goes_on_where_it_was(tmp_path, schedule):
    def start():
        torch.manual_seed(0)
        optimizer = adamw(model := two_parts(), groups=[Group("head", lr=0.01)])
        return model, optimizer, schedule(optimizer)

    def train(model, optimizer, scheduler, steps):
        for _ in range(steps):
            step(model, optimizer)
            scheduler.step(*([1.0] if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau) else []))
        return weights(model)

    first, second = start(), start()
    train(*first, 3)
    save_checkpoint(tmp_path / "saved", *first[:2], state=first[2].state_dict())
    second[2].load_state_dict(load_checkpoint(tmp_path / "saved", *second[:2]).state)
    assert_same(train(*second, 3), train(*start(), 6))
    other = build_optimizer(first[0], torch.optim.AdamW, lr=0.7)
    load_checkpoint(tmp_path / "saved", first[0], other)
    assert other.param_groups[0]["lr"] == 0.7


class Calibrated(nn.Linear):
    def __init__(self, scale):
        super().__init__(4, 4)
        self.scale = torch.tensor(scale)

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "scale"] = self.scale


class Counted(Calibrated):
    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "scale"] = float(self.scale)

    def _load_from_state_dict(self, state, prefix, *others):
        self.scale = state.pop(prefix + "scale")
        super()._load_from_state_dict(state, prefix, *others)


@pytest.mark.parametrize("kind", [Calibrated, Counted])
def test_state_that_a_frozen_module_saves_by_itself_comes_back(tmp_path, caplog, kind):
    freeze(model := two_parts(kind(3.0)), "encoder")
    save_checkpoint(tmp_path / "saved", model)
    for load in (lambda m: load_checkpoint(tmp_path / "saved", m), lambda m: load_weights(m, model.state_dict())):
        load(other := two_parts(kind(1.0)))
        assert other.encoder.scale == 3
    assert not warnings_in(caplog)
    load_weights(other, two_parts(nn.Linear(4, 4)).state_dict())
    assert "encoder.scale" in caplog.text


@pytest.mark.parametrize("selector", ["encoder", "encoder.1"])
def test_frozen_statistics_outlast_a_conversion_of_the_norms(caplog, selector):
    frozen = freeze(model := two_parts(), selector)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model).train()
    before = weights(model)
    step(model, adamw(model))
    assert not any(name.startswith(selector) for name in changed(before, weights(model)))
    assert not warnings_in(caplog)
    frozen.undo()
    step(model.train(), adamw(model))
    assert {"encoder.1.weight", "encoder.1.running_mean"} <= changed(before, weights(model))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("compiled", [torch.jit.script, lambda module: torch.jit.trace(module, torch.randn(8, 4))])
def test_a_frozen_script_keeps_its_statistics(compiled):
    model = two_parts(compiled(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))))
    frozen = freeze(model, "encoder")
    before = weights(model)
    step(model.train(), adamw(model))
    assert changed(before, weights(model)) == {"head.weight", "head.bias"}
    frozen.undo()
    step(model.train(), adamw(model))
    assert "encoder.1.running_mean" in changed(before, weights(model))


def test_two_parameters_on_one_storage_are_a_tie():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))
    model[1].weight.data = model[0].weight.data
    model[0].bias.data, model[2].bias.data = torch.zeros(8).chunk(2)
    with pytest.raises(InputError, match=r"0\.weight is tied to 1\.weight"):
        freeze(model, "0")
    assert freeze(model, "0", tied="freeze").names == ("0.weight", "0.bias", "1.weight")


@pytest.mark.parametrize(("shared", "said"), [(nn.Dropout(), 1), (nn.ReLU(), 0)])
def test_a_dropout_that_a_frozen_part_shares_is_named(caplog, shared, said):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), shared) for _ in range(2)))
    freeze(model, "0")
    assert sum("0.1 and 1.1" in text for text in warnings_in(caplog)) == said


@pytest.mark.parametrize("loop", ["own", "saves", "fit"])
def test_a_frozen_tensor_that_moves_is_named_once(tmp_path, caplog, loop):
    task = Toy()
    layer = task.model.encoder[0][0]
    layer.register_forward_hook(lambda module, given, output: module.bias.data.add_(1).sum() * 0 + output)
    if loop == "fit":
        freezing = FreezeSchedule(task.model, [FreezeRule("encoder")])
        fit(task, torch.optim.SGD(task.model.parameters()), FitOptions(max_steps=1), freezing=freezing)
    else:
        freeze(task.model, "encoder")
        optimizer = adamw(task.model)
        for _ in range(4):
            task.model(torch.arange(4)).sum().backward()
            optimizer.step() if loop == "own" else save_checkpoint(tmp_path / "saved", task.model)
    assert ["encoder.0.0.bias." in text for text in warnings_in(caplog)] == [True]


def test_loading_and_averaging_into_frozen_tensors_draw_no_warning(tmp_path, caplog):
    model = two_parts()
    optimizer, average = adamw(model), RunningAverage(model, 0.9)
    step(model, optimizer)
    average.update()
    freeze(model, "encoder")
    save_checkpoint(tmp_path / "a", model)
    with average.applied():
        save_checkpoint(tmp_path / "b", model)
    save_checkpoint(tmp_path / "c", model)
    load_weights(model, two_parts().state_dict())
    save_checkpoint(tmp_path / "d", model.double())
    assert not warnings_in(caplog)


def test_a_layer_that_is_replaced_is_reported_by_freeze_and_by_the_optimizer(caplog):
    freeze(model := two_parts(), "encoder")
    optimizer = adamw(model)
    model.encoder[0] = nn.Linear(4, 4)
    step(model.train(), optimizer)
    assert ["encoder.0.weight" in text for text in warnings_in(caplog)] == [True, True]


def test_an_average_stores_only_what_can_change(tmp_path):
    model = two_parts(nn.Linear(4, 4).requires_grad_(False))
    optimizer, average = adamw(model), RunningAverage(model, 0.5)
    step(model, optimizer)
    with torch.no_grad():
        model.encoder.weight.mul_(1)  # as a new DDP wrapper does, by its broadcast
    average.update()
    save_checkpoint(tmp_path / "saved", model, average=average)
    assert set(load_file(tmp_path / "saved/average.safetensors")) == {"head.weight", "head.bias"}


def test_an_average_follows_a_teacher_that_no_optimizer_moves():
    model = nn.Linear(1, 1, bias=False).requires_grad_(False)
    model.weight.fill_(1)
    average = RunningAverage(model, 0.5)
    for value in (3, 6):
        model.weight.data.fill_(value)
        average.update()
    with average.applied():
        assert model.weight.item() == 4


def test_a_new_head_is_averaged():
    model = two_parts()
    average = RunningAverage(model)
    model.head = nn.Linear(4, 7)
    optimizer, history = adamw(model), []
    for _ in range(3):
        step(model, optimizer)
        average.update()
        history.append(copy.deepcopy(model.head.weight.data))
    with average.applied():
        torch.testing.assert_close(model.head.weight.data, torch.stack(history).mean(0))


def test_a_type_that_safetensors_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"weight.*complex128"):
        save_checkpoint(tmp_path / "saved", nn.Linear(2, 2, dtype=torch.complex128))


def test_saving_works_where_a_folder_cannot_be_synced(tmp_path, monkeypatch):
    def refusing(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refusing)
    assert_same(read_weights(save_checkpoint(tmp_path / "saved", model := two_parts())), weights(model))


@pytest.mark.parametrize(
    "call", [freeze, lambda model, names: adamw(model, groups=[Group(names, lr=1.0)])], ids=["freeze", "group"]
)
def test_an_exact_name_is_looked_up_and_not_searched_for(monkeypatch, call):
    walks = []

    class Counting(list):
        def __iter__(self):
            walks.append(1)
            return super().__iter__()

    build = selectors.NameTree.__init__

    def counting(tree, *arguments):
        build(tree, *arguments)
        tree.names = Counting(tree.names)

    monkeypatch.setattr(selectors.NameTree, "__init__", counting)
    call(nn.ModuleList(nn.Linear(1, 1) for _ in range(50)), [f"{number}.weight" for number in range(50)])
    assert len(walks) < 5
