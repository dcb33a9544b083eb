import math
import time
import weakref

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.optim import swa_utils
from torch.utils._python_dispatch import TorchDispatchMode

from frostline.core import (
    FitOptions,
    InputError,
    RunningAverage,
    build_optimizer,
    fit,
    freeze,
    load_checkpoint,
    recalibrate_norms,
    save_checkpoint,
)

from toy import Net, Toy, assert_same, take_steps, weights

KINDS = [{"decay": 0.9, "warmup": True}, {"window": 3}, {"degree": 3}, {}]


def averaged(model, average):
    with average.applied():
        return weights(model)


def floats(tensors):
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}


def mean(history):
    return {name: torch.stack([past[name].double() for past in history]).mean(0).float() for name in floats(history[0])}


@pytest.mark.parametrize("offload", [False, True])
def test_ema_equals_torchs_across_a_freeze_and_an_unfreeze(offload):
    model = Net()
    reference = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.8), use_buffers=True)
    reference.update_parameters(model)
    frozen, optimizer = freeze(model, "encoder"), torch.optim.SGD(model.parameters(), lr=0.05)
    average = RunningAverage(model, decay=0.8, offload=offload)
    for step in range(9):
        if step in (3, 6):
            frozen.undo()
            frozen = freeze(model, "decoder" if step == 6 else [])
        take_steps(model, optimizer, 1)
        average.update()
        reference.update_parameters(model)
    found = averaged(model, average)
    torch.testing.assert_close(floats(found), floats(weights(reference.module)))
    assert found["encoder.0.1.num_batches_tracked"] == 6


@pytest.mark.parametrize("size", [1, 4])
def test_a_window_is_the_plain_mean_of_n_to_2n_recent_updates(size):
    model, history = nn.Linear(1, 1), []
    average = RunningAverage(model, window=size)
    for step in range(1, 20):
        nn.init.normal_(model.weight)
        history.append(weights(model))
        average.update()
        found = averaged(model, average)["weight"]
        lengths = range(min(size, step), min(2 * size, step) + 1)
        assert any(torch.allclose(found, mean(history[-n:])["weight"], atol=1e-6) for n in lengths)


@pytest.mark.parametrize("degree", [1, 3])
def test_a_polynomial_average_weighs_each_update_by_its_rising_factorial(degree):
    model, values = nn.Linear(1, 1), torch.randn(30)
    average = RunningAverage(model, degree=degree)
    for count, value in enumerate(values, 1):
        nn.init.constant_(model.weight, value)
        average.update()
        shares = torch.tensor([math.prod(range(n, n + degree)) for n in range(1, count + 1)], dtype=torch.float32)
        expected = values[:count] @ shares / shares.sum()
        assert averaged(model, average)["weight"].item() == pytest.approx(expected.item(), abs=1e-6)


def test_a_late_start_and_an_interval():
    model, history = Net(), []
    average, optimizer = RunningAverage(model, start=3, every=2), torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(10):
        take_steps(model, optimizer, 1)
        history.append(weights(model))
        average.update()
    torch.testing.assert_close(floats(averaged(model, average)), mean([history[step - 1] for step in (5, 7, 9)]))


def test_the_warm_up_and_a_late_start_of_an_ema():
    model = nn.Linear(1, 1)
    average = RunningAverage(model, decay=0.999, warmup=True, start=1)
    for value in (100.0, 2.0, 13.0):
        nn.init.constant_(model.weight, value)
        average.update()
    assert averaged(model, average)["weight"].item() == pytest.approx(2 * 2 / 11 + 13 * 9 / 11)


@pytest.mark.parametrize("options", [{"window": 3}, {}])
def test_ties_count_once_and_constants_stay_exact(options):
    model = Net()
    model.register_buffer("mask", torch.tensor([0.1, -torch.inf]))
    before, average = weights(model), RunningAverage(model, **options)
    for value in (1, 2, 3):
        nn.init.constant_(model.embed.weight, value)
        average.update()
    assert_same(
        averaged(model, average), before | dict.fromkeys(["embed.weight", "head.weight"], torch.full((11, 4), 2.0))
    )


def test_a_bf16_weight_is_averaged_in_fp32():
    model = nn.Linear(1, 1).bfloat16().requires_grad_(False)
    model.weight.data.fill_(1)
    average = RunningAverage(model, decay=0.999)
    model.weight.data.fill_(1.5)
    for _ in range(1000):
        average.update()
    assert averaged(model, average)["weight"].item() == pytest.approx(1.316, abs=2**-8)


@pytest.mark.parametrize("options", KINDS)
def test_a_slow_worker_drops_no_update(options, monkeypatch):
    model, blend = Net(), RunningAverage._blend
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    here, there = RunningAverage(model, **options), RunningAverage(model, offload=True, **options)
    monkeypatch.setattr(there, "_blend", lambda *arguments: (time.sleep(0.01), blend(there, *arguments)))
    for _ in range(8):
        take_steps(model, optimizer, 1)
        here.update()
        there.update()
    assert_same(averaged(model, there), averaged(model, here))


def test_applied_restores_the_live_weights_after_an_error():
    model = Net()
    average = RunningAverage(model, decay=0.5)
    take_steps(model, torch.optim.SGD(model.parameters(), lr=0.1))
    average.update()
    before = weights(model)
    with pytest.raises(InputError, match="outside"), average.applied():
        model(torch.arange(5))
        average.update()
    assert_same(weights(model), before)


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize(
    ("first", "second"), [([], []), (["encoder"], []), ([], ["encoder"]), (["encoder"], ["encoder"])]
)
def test_a_resume_is_exact_across_a_new_frozen_set_and_new_names(tmp_path, options, first, second):
    def start(name, frozen):
        model = nn.ModuleDict({name: Net(noisy=False)})
        held = freeze(model[name], frozen)
        return model, held, RunningAverage(model, start=2, **options)

    def run(model, average):
        for _ in range(5):
            take_steps(*model.values(), torch.optim.SGD(model.parameters(), lr=0.05), 1)
            average.update()

    whole, held, whole_average = start("old", first)
    run(whole, whole_average)
    save_checkpoint(tmp_path, whole, average=whole_average, step=5)
    assert any("encoder" in name for name in load_file(tmp_path / "average.safetensors")) == (not first)
    held.undo()
    freeze(whole.old, second)
    run(whole, whole_average)
    model, _, average = start("new", second)
    load_checkpoint(tmp_path, model, average=average, rename={"old": "new"})
    run(model, average)
    assert_same(averaged(model.new, average), averaged(whole.old, whole_average))
    assert average.updates == whole_average.updates == 8


def test_the_loop_validates_the_average_and_hides_skipped_steps_from_it():
    task, rows, history = Toy(), [], []
    loss, average = task.loss, RunningAverage(task.model)
    task.loss = lambda batch: (lambda summed, count: (summed * (1e6 if len(task.seen) == 5 else 1), count))(
        *loss(batch)
    )

    def log(row):
        if row["skipped_steps"] == (rows[-1]["skipped_steps"] if rows else 0):
            history.append(weights(task.model))
        rows.append(row)

    optimizer = build_optimizer(task.model, torch.optim.SGD, lr=0.05)
    outcome = fit(task, optimizer, FitOptions(epochs=2, precision="fp16"), average=average, log=log)
    assert average.updates == len(history) == 14 - outcome.skipped < 14
    torch.testing.assert_close(floats(averaged(task.model, average)), mean(history))
    assert rows[-1]["valid_averaged/error"] == outcome.averaged.scores["error"] != rows[-1]["valid/error"]


def test_recalibration_spares_a_frozen_norm():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(0.9), nn.BatchNorm1d(1))
    freeze(model, "0")
    before = weights(model)
    with pytest.raises(InputError, match="no batches"):
        recalibrate_norms(model, [])
    assert_same(weights(model), before)
    recalibrate_norms(model, [torch.randn(500, 1) + 5 for _ in range(4)])
    assert [model[2].running_mean.item(), model[2].running_var.item()] == pytest.approx([5, 1], abs=0.1)
    assert_same(weights(model[0]), {name[2:]: tensor for name, tensor in before.items() if name[0] == "0"})
    assert (model[2].momentum, model[1].training, model[0].training) == (0.1, True, False)


@pytest.mark.parametrize(
    "options", [{"decay": 1}, {"decay": 0.9, "window": 2}, {"window": 0}, {"every": 0}, {"warmup": True}]
)
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        RunningAverage(Net(), **options)


def test_frozen_weights_loaded_later_and_infinite_parameters_stay_exact():
    model = Net()
    model.decoder.bias.data[0] = -torch.inf
    freeze(model, "encoder")
    average = RunningAverage(model, decay=0.9)
    model.encoder.load_state_dict(Net().encoder.state_dict())
    average.update()
    assert_same(averaged(model, average), weights(model))


class Allocations(TorchDispatchMode):
    """The most bytes that the tensors made inside the block have held at once."""

    def __init__(self, model):
        super().__init__()
        self.known = {tensor.data_ptr() for tensor in model.parameters()}
        self.made, self.peak = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.data_ptr() not in self.known and result is not args[0]:
            self.made.append(weakref.ref(result))
            self.peak = max(self.peak, sum(tensor.nbytes for made in self.made if (tensor := made()) is not None))
        return result


def test_an_average_copies_neither_what_is_frozen_nor_the_whole_model_at_each_step():
    model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(20)))
    layer = model[0].weight.nbytes
    freeze(model, "0:10")
    with Allocations(model) as creating:
        average = RunningAverage(model)
    assert 10 * 2 * layer <= creating.peak < 12 * 2 * layer
    average.update()
    with Allocations(model) as updating:
        average.update()
    assert updating.peak <= 2 * layer


def test_a_part_that_is_frozen_anew_is_still_left_out(tmp_path):
    model = Net()
    frozen, average = freeze(model, "encoder"), RunningAverage(model)
    frozen.undo()
    freeze(model, "encoder")
    average.update()
    save_checkpoint(tmp_path, model, average=average)
    assert not any("encoder" in name for name in load_file(tmp_path / "average.safetensors"))
