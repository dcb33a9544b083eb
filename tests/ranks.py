"""Checks that run on two gloo ranks. A failed assertion in either fails the test that started them."""

import random
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from frostline.core import (
    FitOptions,
    FreezeRule,
    FreezeSchedule,
    InputError,
    build_optimizer,
    evaluate,
    fit,
    save_checkpoint,
)

from commands import FORKS
from toy import Net, Points, Shuffled, Toy, assert_same, changed, mean_error, moments, staged_run, take_steps, weights


def on_two_ranks(check, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        given = (Path(folder, "meet").as_uri(), check, arguments)
        torch.multiprocessing.start_processes(_rank, given, nprocs=2, start_method=FORKS.get_start_method())


def _rank(rank, address, check, arguments):
    dist.init_process_group("gloo", address, timedelta(seconds=60), world_size=2, rank=rank)
    check(*arguments)
    dist.barrier()
    dist.destroy_process_group()


def stopping_anywhere_changes_nothing(folder, precision="fp32", device="cpu"):
    whole, whole_optimizer, whole_rows = staged_run(None, precision=precision, device=device)
    rows, seen = [], []
    for step in range(1, 10):
        task, optimizer, new_rows = staged_run(folder, step > 1, device, stop_at=step, precision=precision)
        rows, seen = rows + new_rows, seen + task.seen
    assert_same(weights(task.model), weights(whole.model))
    assert_same(moments(task.model, optimizer), moments(whole.model, whole_optimizer))
    assert repr(rows) == repr(whole_rows)
    assert seen == whole.seen
    assert changed(weights(Toy().model.to(device)), weights(task.model)) == set(weights(task.model))


def ranks_agree_after_every_step():
    task = Toy()
    freezing = FreezeSchedule(task.model, [FreezeRule("encoder", until=2), FreezeRule("encoder", start=4)])
    optimizer = build_optimizer(task.model, torch.optim.AdamW, lr=1e-2)
    history, validate = [weights(task.model)], task.scores

    def compare(totals):
        both = [None, None]
        dist.all_gather_object(both, weights(task.model))
        assert_same(*both)
        history.append(both[0])
        return validate(totals)

    task.scores = compare
    fit(task, optimizer, FitOptions(max_steps=7, validate_every=1), freezing=freezing)
    moved = ["encoder.0.0.weight" in changed(a, b) for a, b in zip(history, history[1:], strict=False)]  # noqa: RUF007
    assert moved == [False, False, True, True, False, False, False]


def plain_run(**options):
    task = Toy(noisy=False)
    fit(task, build_optimizer(task.model, torch.optim.SGD, lr=0.1), FitOptions(epochs=2, clip=0.5, **options))
    return task


def match_one_rank(expected_weights, expected_scores):
    task = plain_run()
    torch.testing.assert_close(weights(task.model), expected_weights)
    found = evaluate(task, "valid")
    assert [row["id"] for row in found.predictions] == ["valid0", "valid1", "valid2"]
    torch.testing.assert_close(found.scores, expected_scores, rtol=1e-5, atol=0)


def loader_run(**options):
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    loaders = {"train": DataLoader(Points(), 3, shuffle=True), "valid": DataLoader(Points(5), 2)}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    outcome = fit(model, optimizer, FitOptions(epochs=2, **options), loss=mean_error, **loaders)
    return weights(model), outcome.validation.scores


def loader_matches_one_rank(expected):
    torch.testing.assert_close(loader_run(), expected, rtol=1e-5, atol=1e-6)


def another_order_on_each_rank_is_refused():
    task = Shuffled(lambda order: random.Random(dist.get_rank()).shuffle(order))
    with pytest.raises(InputError, match="differ from call to call"):
        fit(task, torch.optim.SGD(task.model.parameters()))


def train_until(folder, step, resume):
    staged_run(folder, resume, stop_at=step, accumulate=1, max_steps=None, epochs=2)


def save_wrapped(folder):
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    take_steps(model, optimizer)
    distributed = torch.nn.parallel.DistributedDataParallel
    wrappers = {"ddp": distributed(model), "both": torch.compile(distributed(model))}
    for name, wrapped in wrappers.items() if dist.get_rank() == 0 else ():
        save_checkpoint(folder / name, wrapped, optimizer, step=2)
        torch.save(wrapped.state_dict(), folder / f"{name}.pt")


def one_late_rank_makes_both_save(folder):
    task, saved = Toy(), []
    options = FitOptions(max_steps=3, save_minutes=1e-9 if dist.get_rank() else 30)
    optimizer = torch.optim.SGD(task.model.parameters())
    fit(task, optimizer, options, folder=folder, log=lambda row: saved.append(len(list(folder.glob("step-*")))))
    assert saved == ([] if dist.get_rank() else [0, 1, 1])
