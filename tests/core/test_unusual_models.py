"""State comes back as it was, frozen means unchanged, and a model that would train wrongly is refused."""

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
    plain = two_parts(nn.Linear(4, 4)).state_dict()
    with pytest.raises(InputError, match=r"skip=\['encoder.scale'\]"):
        load_weights(other, plain)
    assert_same(other.head.weight, model.head.weight)
    load_weights(other, plain, skip=["encoder.scale"])
    assert_same((other.encoder.weight.data, float(other.encoder.scale)), (plain["encoder.weight"], 3.0))


class Forgetful(Calibrated):
    """It saves a number, and has no code that loads it."""

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "scale"] = float(self.scale)


def test_state_that_its_module_does_not_take_back_fails_the_load_and_changes_nothing(tmp_path):
    save_checkpoint(tmp_path / "saved", model := two_parts(Forgetful(3.0)))
    other = two_parts(Forgetful(1.0))
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(InputError, match=r"skip=\['encoder.scale'\]"):
        load_checkpoint(tmp_path / "saved", other)
    assert_same(other.state_dict(), before)
    load_checkpoint(tmp_path / "saved", other, skip=["encoder.scale"])
    assert_same(other.state_dict(), model.state_dict() | {"encoder.scale": 1.0})


def test_state_that_cannot_be_saved_is_refused_before_any_training(tmp_path):
    task = Toy()
    task.model.decoder = Calibrated(1.0)
    task.model.decoder.scale = torch.eye(2).to_sparse()
    with pytest.raises(InputError, match=r"decoder\.scale"):
        save_checkpoint(tmp_path / "saved", task.model)
    with pytest.raises(InputError, match=r"decoder\.scale"):
        fit(task, adamw(task.model), folder=tmp_path)
    assert not task.seen
    assert not list(tmp_path.iterdir())
    assert fit(task, adamw(task.model)).finished


@pytest.mark.parametrize("selector", ["encoder", "encoder.1"])
def test_norms_are_converted_before_they_are_frozen(selector):
    frozen = freeze(model := two_parts(), selector)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    with pytest.raises(InputError, match=r"encoder\.1\.running_mean"):
        model.train()
    frozen.undo()
    freeze(model, selector)
    before = weights(model)
    step(model.train(), adamw(model))
    assert not any(name.startswith(selector) for name in changed(before, weights(model)))


@pytest.mark.filterwarnings("ignore")
def test_a_frozen_script_keeps_its_statistics():
    model = two_parts(torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))))
    frozen = freeze(model, "encoder")
    before = weights(model)
    step(model.train(), adamw(model))
    assert changed(before, weights(model)) == {"head.weight", "head.bias"}
    frozen.undo()
    step(model.train(), adamw(model))
    assert "encoder.1.running_mean" in changed(before, weights(model))


@pytest.mark.filterwarnings("ignore")
def test_a_frozen_trace_whose_statistics_move_is_refused():
    model = two_parts(torch.jit.trace(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.randn(8, 4)))
    freeze(model, "encoder")
    step(model, optimizer := adamw(model))
    with pytest.raises(InputError, match=r"encoder\.1\.running_mean"):
        step(model, optimizer)


def test_two_parameters_on_one_storage_are_a_tie():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))
    model[1].weight.data = model[0].weight.data
    model[0].bias.data, model[2].bias.data = torch.zeros(8).chunk(2)
    with pytest.raises(InputError, match=r"0\.weight is tied to 1\.weight"):
        freeze(model, "0")
    assert freeze(model, "0", tied="freeze").names == ("0.weight", "0.bias", "1.weight")


def test_a_dropout_that_a_frozen_part_shares_is_refused_and_an_activation_is_not():
    def sharing(shared):
        return nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), shared) for _ in range(2)))

    with pytest.raises(InputError, match=r"0\.1 and 1\.1"):
        freeze(model := sharing(nn.Dropout()), "0")
    assert all(module.training for module in model.modules())
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert freeze(sharing(nn.ReLU()), "0").names == ("0.0.weight", "0.0.bias")


@pytest.mark.parametrize("loop", ["own", "saves", "fit", "fit, late"])
def test_a_frozen_tensor_that_moves_stops_the_training(tmp_path, loop):
    task = Toy()

    def move(module, given, output):
        module.bias.data.add_(loop != "fit, late" or len(task.seen) == 7)

    def train():
        if loop.startswith("fit"):
            freezing = FreezeSchedule(task.model, [FreezeRule("encoder")])
            fit(task, torch.optim.SGD(task.model.parameters()), FitOptions(), freezing=freezing)
            return
        freeze(task.model, "encoder")
        optimizer = adamw(task.model)
        for _ in range(2):
            task.model(torch.arange(4)).sum().backward()
            optimizer.step() if loop == "own" else save_checkpoint(tmp_path / "saved", task.model)

    task.model.encoder[0][0].register_forward_hook(move)
    with pytest.raises(InputError, match=r"encoder\.0\.0\.bias\."):
        train()
    assert len(task.seen) == {"fit": 1, "fit, late": 7}.get(loop, 0)


def test_loading_and_averaging_into_frozen_tensors_are_no_fault(tmp_path):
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
    assert_same(read_weights(tmp_path / "d"), weights(model))


EDITS = {
    "layer": lambda model: model.encoder.__setitem__(0, nn.Linear(4, 4)),
    "part": lambda model: setattr(model, "encoder", nn.Linear(4, 4)),
    "parameter": lambda model: setattr(model.encoder[0], "weight", nn.Parameter(torch.ones(4, 4))),
    "flag": lambda model: model.requires_grad_(True),
}
USES = {
    "train": lambda model, folder: model.train(),
    "step": lambda model, folder: step(model, adamw(model)),
    "save": lambda model, folder: save_checkpoint(folder / "saved", model),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("edit", EDITS)
def test_what_replaced_a_frozen_layer_is_refused_before_it_trains(tmp_path, edit, use):
    frozen = freeze(model := two_parts(), "encoder")
    EDITS[edit](model)
    before = copy.deepcopy(dict(model.named_parameters()))
    with pytest.raises(InputError, match=r"encoder\.0\.weight"):
        USES[use](model, tmp_path)
    assert_same(dict(model.named_parameters()), before)
    frozen.undo()
    USES[use](model, tmp_path)


def test_a_layer_that_the_optimizer_lacks_is_refused_until_it_is_added():
    step(model := two_parts(), optimizer := adamw(model))
    step(model, optimizer)
    model.last = nn.Linear(2, 2)
    for _ in range(2):
        with pytest.raises(InputError, match=r"last\.weight"):
            step(model, optimizer)
    optimizer.add_param_group({"params": model.last.parameters()})
    before = weights(model)
    step(model, optimizer)
    assert "last.weight" in changed(before, weights(model))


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


@pytest.mark.parametrize("edit", [*EDITS])
def test_an_average_refuses_a_model_that_was_edited_since(edit):
    model = two_parts()
    if edit == "flag":
        freeze(model, "encoder")
    average = RunningAverage(model)
    model.encoder[0].register_buffer("table", torch.ones(3), persistent=False)  # as a cache of positions is
    with average.applied():
        pass
    EDITS[edit](model)
    with pytest.raises(InputError, match=r"encoder\.0\.weight"):
        average.update()


def test_a_type_that_safetensors_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"weight.*complex128"):
        save_checkpoint(tmp_path / "saved", nn.Linear(2, 2, dtype=torch.complex128))


def test_saving_works_where_a_folder_cannot_be_synced(tmp_path, monkeypatch):
    def refusing(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refusing)
    assert_same(read_weights(save_checkpoint(tmp_path / "saved", model := two_parts())), weights(model))


def test_exact_names_select_their_tensors_and_no_others():
    model = nn.ModuleList(nn.Linear(1, 1) for _ in range(50))
    names = [f"{number}.weight" for number in range(1, 50, 3)]
    assert list(freeze(model, names).names) == names
    own = next(group for group in adamw(model, groups=[Group(names, lr=1.0)]).param_groups if group["lr"] == 1)
    assert list(map(id, own["params"])) == [id(model.get_parameter(name)) for name in names]
