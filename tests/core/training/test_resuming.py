"""What a resume must not do: miss examples, jump to a higher learning rate, or lose the running average."""

import random
import shutil
from itertools import pairwise

import pytest
import torch
from torch import nn

from frostline.core import (
    FitOptions,
    Group,
    InputError,
    RunningAverage,
    Schedule,
    build_optimizer,
    fit,
    load_checkpoint,
)

import ranks
from toy import Shuffled, Toy, assert_same, moments, weights


def leg(task, folder, options, lr=0.01, groups=(), **keywords):
    """Train on from what ``folder`` holds. Returns the optimizer and the rows of metrics."""
    optimizer, rows = build_optimizer(task.model, torch.optim.AdamW, groups, lr=lr), []
    resume = load_checkpoint(folder, task.model, optimizer) if folder.exists() else None
    fit(task, optimizer, options, folder=folder, resume=resume, log=rows.append, **keywords)
    return optimizer, rows


def test_a_task_that_shuffles_with_the_global_generator_sees_each_example_once(tmp_path):
    tasks = [Shuffled(random.shuffle) for _ in range(3)]
    leg(tasks[0], tmp_path / "run", FitOptions(epochs=2, stop_at=10))
    leg(tasks[1], tmp_path / "run", FitOptions(epochs=2))
    leg(tasks[2], tmp_path / "unbroken", FitOptions(epochs=2))
    seen = tasks[0].seen + tasks[1].seen
    assert sorted(seen[:50]) == sorted(seen[50:]) == list(range(50))
    assert seen[:50] != seen[50:]
    assert seen == tasks[2].seen


class ShuffledLate(Shuffled):
    def batches(self, *arguments):
        yield from super().batches(*arguments)


class FromTheStart(Shuffled):
    def batches(self, split, shard, epoch, position):
        return super().batches(split, shard, epoch, 0)


UNREPEATABLE = {
    "its own generator": lambda number: Shuffled(random.Random(0).shuffle),
    "inside a Python generator": lambda number: ShuffledLate(random.shuffle),
    "no regard for the position": lambda number: FromTheStart(list.sort),
    "another order in each process": lambda number: Shuffled(lambda order: random.Random(number).shuffle(order)),
}


@pytest.mark.parametrize("kind", UNREPEATABLE)
def test_a_resume_that_would_miss_examples_is_refused_until_the_epoch_starts_again(tmp_path, kind):
    leg(UNREPEATABLE[kind](0), tmp_path / "run", FitOptions(stop_at=10))
    with pytest.raises(InputError, match="data_id"):
        leg(task := UNREPEATABLE[kind](1), tmp_path / "run", FitOptions())
    assert not task.seen
    leg(task, tmp_path / "run", FitOptions(), data_id="again")
    assert sorted(task.seen) == list(range(50))


def test_another_seed_starts_the_epoch_again(tmp_path):
    leg(Shuffled(random.shuffle), tmp_path / "run", FitOptions(stop_at=10), data_id="mine")
    leg(task := Shuffled(random.shuffle), tmp_path / "run", FitOptions(), data_id="mine", seed=1)
    assert sorted(task.seen) == list(range(50))


def test_ranks_that_shuffle_differently_are_refused():
    ranks.on_two_ranks(ranks.another_order_on_each_rank_is_refused)


@pytest.mark.parametrize("name", ["linear", "cosine"])
def test_a_finished_run_that_is_made_longer_warms_up_again(tmp_path, name):
    schedule, used = Schedule(name, warmup=12), []
    before = leg(Toy(), tmp_path / "run", FitOptions(epochs=4), schedule=schedule)[1]
    task = Toy()
    optimizer, rows = build_optimizer(task.model, torch.optim.AdamW, lr=0.01), []
    optimizer.register_step_pre_hook(lambda stepping, *_: used.append(stepping.param_groups[0]["lr"]))
    resume = load_checkpoint(tmp_path / "run", task.model, optimizer)
    fit(task, optimizer, FitOptions(epochs=12), schedule=schedule, resume=resume, log=rows.append)
    scheduled = [0.01 * schedule(step, 84) for step in range(28, 84)]
    assert scheduled[0] > 10 * before[-1]["lr/default"] > 0
    assert used == [row["lr/default"] for row in rows]
    assert used[0] <= before[-1]["lr/default"]
    assert all(0 < later - earlier < 0.01 / 12 for earlier, later in pairwise(used[:13]))
    assert used[12:] == scheduled[12:]


def test_a_resume_of_a_run_that_was_made_longer_is_exact(tmp_path):
    schedule = Schedule("linear", warmup=2)
    leg(Toy(), tmp_path / "broken", FitOptions(), schedule=schedule)
    shutil.copytree(tmp_path / "broken", tmp_path / "whole")
    whole_optimizer, whole_rows = leg(whole := Toy(), tmp_path / "whole", FitOptions(epochs=3), schedule=schedule)
    rows = []
    for stop_at in (8, 9, 14, 17, 18, None):
        optimizer, more = leg(
            task := Toy(), tmp_path / "broken", FitOptions(epochs=3, stop_at=stop_at), schedule=schedule
        )
        rows += more
    assert rows == whole_rows
    assert_same(weights(task.model), weights(whole.model))
    assert_same(moments(task.model, optimizer), moments(whole.model, whole_optimizer))


def test_a_raised_learning_rate_warms_up_and_a_lowered_one_applies_at_once(tmp_path):
    leg(Toy(), tmp_path / "run", FitOptions(epochs=2, stop_at=2), groups=[Group("encoder", lr=0.01)])
    groups = [Group("encoder", lr=0.001), Group("decoder", lr=0.03)]
    rows = leg(Toy(), tmp_path / "run", FitOptions(epochs=2), lr=0.11, groups=groups)[1]
    assert [row["lr/default"] for row in rows] == pytest.approx([0.01 * n for n in [*range(1, 12), 11]])
    assert [rows[0]["lr/decoder"], rows[-1]["lr/decoder"]] == pytest.approx([0.01, 0.03])
    assert {row["lr/encoder"] for row in rows} == {0.001}


@pytest.mark.parametrize("had_one", [True, False])
def test_an_average_that_the_load_passed_by_is_refused_or_starts_from_the_loaded_weights(tmp_path, had_one):
    first, task = Toy(), Toy()
    leg(first, tmp_path / "run", FitOptions(stop_at=3), average=RunningAverage(first.model, 0.9) if had_one else None)
    nn.init.constant_(task.model.decoder.weight, 100)
    average = RunningAverage(task.model, 0.9)
    if had_one:
        with pytest.raises(InputError, match="load_checkpoint"):
            leg(task, tmp_path / "run", FitOptions(stop_at=4), average=average)
        return
    leg(task, tmp_path / "run", FitOptions(stop_at=4), average=average)
    expected = 0.9 * first.model.decoder.weight + 0.1 * task.model.decoder.weight
    with average.applied():
        torch.testing.assert_close(task.model.decoder.weight, expected)
