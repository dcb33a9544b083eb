import copy
import math
import os
import signal

import pytest
import torch
from torch import nn

from frostline.core import (
    FitOptions,
    FreezeRule,
    FreezeSchedule,
    Group,
    InputError,
    Schedule,
    build_optimizer,
    fit,
    freeze,
    load_checkpoint,
    read_weights,
)

from ranks import stopping_anywhere_changes_nothing
from toy import Toy, assert_same, changed, moments, staged_run, weights

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def sgd(task, lr=0.1):
    return build_optimizer(task.model, torch.optim.SGD, lr=lr)


def spoil(task, when, factor=math.nan):
    """Multiply the loss of the training batches for which ``when(their number)`` holds."""
    loss = task.loss

    def spoiled(batch):
        summed, count = loss(batch)
        return summed * (factor if task.model.training and when(len(task.seen)) else 1), count

    task.loss = spoiled


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_stopping_at_every_step_is_bit_identical(tmp_path, precision, device):
    stopping_anywhere_changes_nothing(tmp_path, precision, device)


@pytest.mark.parametrize("clip", [None, 0.3])
def test_accumulation_equals_joint_batches_in_plain_torch(clip):
    task, rows = Toy(sizes=(2, 20, 5), noisy=False), []
    reference, losses = copy.deepcopy(task.model), []
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    for window in (task.data["train"][:2], task.data["train"][2:]):
        tokens = torch.cat([tokens for _, tokens in window])
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(reference(tokens), (tokens + 1) % 11))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(reference.parameters(), clip or math.inf)
        optimizer.step()
    fit(task, sgd(task), FitOptions(accumulate=2, clip=clip), log=rows.append)
    torch.testing.assert_close(weights(task.model), weights(reference))
    assert [row["train/loss"] for row in rows] == pytest.approx([loss.item() for loss in losses])
    assert [(row["step"], row["samples"], row["epoch"]) for row in rows] == [(1, 2, 2 / 3), (2, 3, 1)]


@pytest.mark.parametrize("name", ["constant", "linear", "cosine", "inverse_sqrt"])
def test_schedules_equal_transformers_after_the_warm_up(name):
    from transformers import get_scheduler

    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1)
    reference = get_scheduler(name, optimizer, num_warmup_steps=4, num_training_steps=20).lr_lambdas[0]
    ours, shift = Schedule(name, warmup=4), name == "inverse_sqrt"
    assert [ours(step, 20) for step in range(4)] == [0.25, 0.5, 0.75, 1]
    assert [ours(step, 20) for step in range(4, 20)] == pytest.approx([reference(s + shift) for s in range(4, 20)])


@pytest.mark.parametrize("name", ["constant", "linear", "cosine", "inverse_sqrt"])
def test_the_rates_used_and_logged_keep_their_ratio_across_a_resume_and_an_unfreeze(tmp_path, name):
    schedule, rows, used = Schedule(name, warmup=2), [], []
    for stop_at in (3, None):
        task = Toy()
        optimizer = build_optimizer(task.model, torch.optim.AdamW, [Group("encoder", lr=1e-5)], lr=1e-3)
        optimizer.register_step_pre_hook(lambda o, *_: used.append({g["name"]: g["lr"] for g in o.param_groups}))
        freezing = FreezeSchedule(task.model, [FreezeRule("encoder", until=4)], warmup=0)
        resume = None if stop_at else load_checkpoint(tmp_path, task.model, optimizer)
        options = FitOptions(max_steps=8, stop_at=stop_at)
        fit(
            task,
            optimizer,
            options,
            schedule=schedule,
            freezing=freezing,
            folder=tmp_path,
            resume=resume,
            log=rows.append,
        )
    assert used == [{"default": 1e-3 * schedule(step, 8), "encoder": 1e-5 * schedule(step, 8)} for step in range(8)]
    assert used == [{"default": row["lr/default"], "encoder": row["lr/encoder"]} for row in rows]


def test_a_released_part_warms_up_inside_its_group():
    task, rates = Toy(), []
    optimizer = sgd(task, lr=0.2)

    def note(stepping, *_):
        groups = {id(p): group["lr"] for group in stepping.param_groups for p in group["params"]}
        rates.append((groups[id(task.model.encoder[0][0].weight)], groups[id(task.model.decoder.weight)]))

    optimizer.register_step_pre_hook(note)
    fit(task, optimizer, FitOptions(), freezing=FreezeSchedule(task.model, [FreezeRule("encoder", until=2)], warmup=4))
    assert rates[2:] == [(0.2 * ramp, 0.2) for ramp in (0.25, 0.5, 0.75, 1, 1)]
    assert [group["lr"] for group in optimizer.param_groups] == [0.2]


@pytest.mark.parametrize("device", DEVICES)
def test_fp16_skips_and_counts_an_overflow_with_a_whole_group_frozen(device):
    task, rows, history = Toy(), [], []
    freeze(task.model.to(device), "decoder")
    spoil(task, lambda number: number == 12, factor=1e6)
    optimizer = build_optimizer(task.model, torch.optim.AdamW, [Group("decoder", lr=1.0)], lr=1e-2)

    def log(row):
        rows.append(row)
        history.append((weights(task.model), moments(task.model, optimizer)))

    fit(task, optimizer, FitOptions(epochs=2, precision="fp16", clip=1.0), log=log)
    assert rows[11]["skipped_steps"] == rows[10]["skipped_steps"] + 1
    assert rows[11]["loss_scale"] == rows[10]["loss_scale"] / 2
    assert_same(history[11], history[10])
    assert changed(history[11][0], history[13][0]) == {name for name in history[0][0] if "decoder" not in name}


def test_a_lasting_nan_stops_the_run_and_the_last_good_checkpoint_stands(tmp_path):
    task = Toy()
    spoil(task, lambda number: number > 4)
    with pytest.raises(InputError, match="At step 7 the loss is nan") as error:
        fit(task, sgd(task), FitOptions(epochs=9, save_every=2), folder=tmp_path)
    assert task.seen[-1] in str(error.value)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step-00000002", "step-00000004"]
    assert_same(read_weights(tmp_path), weights(task.model))


def test_a_passing_nan_costs_one_step():
    task = Toy()
    spoil(task, lambda number: number in (2, 3, 5))
    assert fit(task, sgd(task)).skipped == 3
    assert all(tensor.isfinite().all() for tensor in weights(task.model).values())


def test_a_run_that_changed_nothing_is_an_error():
    task = Toy()
    task.loss = lambda batch: (torch.ones(()), 1)
    with pytest.raises(InputError, match="None of the 7 steps"):
        fit(task, sgd(task))


def test_validation_does_not_disturb_training():
    assert_same(*(weights(staged_run(None, validate_every=every)[0].model) for every in (1, 100)))


@pytest.mark.parametrize(("higher_is_better", "kept"), [(False, [1, 3, 6]), (True, [2, 4, 6])])
def test_retention_keeps_the_last_and_the_best_across_a_resume(tmp_path, higher_is_better, kept):
    scores = iter([1, 9, 2, 8, math.nan, 5])
    for stop_at in (3, None):
        task = Toy()
        task.higher_is_better, task.scores = higher_is_better, lambda totals: {"error": next(scores)}
        options = FitOptions(max_steps=6, stop_at=stop_at, save_every=1, keep_last=1, keep_best=2)
        fit(
            task, sgd(task), options, folder=tmp_path, resume=None if stop_at else load_checkpoint(tmp_path, task.model)
        )
    assert sorted(int(path.name[5:]) for path in tmp_path.iterdir()) == kept


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_step_and_saves(tmp_path, number):
    task, handler = Toy(), signal.getsignal(number)
    spoil(task, lambda batch: batch == 3 and os.kill(os.getpid(), number))
    outcome = fit(task, sgd(task), FitOptions(accumulate=2), folder=tmp_path)
    assert (outcome.step, outcome.finished, outcome.signal) == (2, False, number)
    assert_same(read_weights(outcome.checkpoint), weights(task.model))
    assert signal.getsignal(number) == handler


def test_lbfgs_trains_through_its_closure():
    task, rows = Toy(sizes=(9,), noisy=False), []
    fit(task, build_optimizer(task.model, torch.optim.LBFGS, lr=0.3), FitOptions(epochs=3), log=rows.append)
    assert rows[-1]["train/loss"] < rows[0]["train/loss"] / 2


def test_what_could_not_train_is_refused_before_the_first_step(tmp_path):
    task = Toy()
    with pytest.raises(InputError, match="Everything is frozen at step 3"):
        fit(task, sgd(task), freezing=FreezeSchedule(task.model, [FreezeRule("**", start=3)]))
    task = Toy()
    with pytest.raises(InputError, match=r"optimizer lacks embed\.weight"):
        fit(task, torch.optim.SGD(task.model.decoder.parameters()))
    staged_run(tmp_path, stop_at=1)
    with pytest.raises(InputError, match="already holds step-00000001"):
        fit(task, sgd(task), folder=tmp_path)
    assert not task.seen


def test_another_runs_folder_is_refused_even_at_the_same_step(tmp_path):
    for name in "ab":
        task, optimizer, _ = staged_run(tmp_path / name, stop_at=2)
    with pytest.raises(InputError, match="already holds"):
        fit(task, optimizer, folder=tmp_path / "b", resume=load_checkpoint(tmp_path / "a", task.model))


def test_a_metric_that_is_not_a_score_is_an_error():
    task = Toy()
    task.metric = "eror"
    with pytest.raises(InputError, match="'eror' is not among its scores: error"):
        fit(task, sgd(task))


def test_an_optimizer_keeps_what_it_writes_to_its_groups():
    task = Toy()
    optimizer = sgd(task)
    optimizer.register_step_post_hook(lambda o, *_: o.param_groups[0].update(k=o.param_groups[0].get("k", 0) + 1))
    fit(task, optimizer)
    assert optimizer.param_groups[0]["k"] == 7
