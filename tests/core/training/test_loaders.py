"""``fit`` with a plain model, a DataLoader and a mean loss."""

import copy
import os
import random
import signal
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    WeightedRandomSampler,
)

from frostline.core import FitOptions, InputError, Schedule, fit, load_checkpoint

import ranks
from commands import FORKS
from toy import Points, Toy, assert_same, mean_error, moments, weights


def network(noisy=True):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.2) if noisy else nn.Tanh(), nn.Linear(8, 1))


class Augmented(Points):
    """Draws from the three global generators."""

    def __getitem__(self, index):
        index, x, y = super().__getitem__(index)
        return index, x + (random.random() + np.random.rand() + torch.rand(3)) / 10, y


class OwnGenerators(Points):
    """Keeps its generators in a list of transforms, as augmentation libraries do."""

    def __init__(self):
        super().__init__()
        self.transforms = [{"rng": np.random.default_rng()}, {"rng": random.Random()}, {"rng": np.random.RandomState()}]

    def __getitem__(self, index):
        index, x, y = super().__getitem__(index)
        return index, x + sum(transform["rng"].random() for transform in self.transforms) / 10, y


def run(loader, folder, seed=0, **options):
    """Two epochs, on from what ``folder`` holds. Returns the final state, the batches seen and the metrics."""
    model, seen, rows = network(), [], []
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    def loss(model, batch):
        if model.training:
            seen.append(batch)
        return mean_error(model, batch)

    fit(
        model,
        optimizer,
        FitOptions(epochs=2, clip=1.0, **options),
        train=loader,
        loss=loss,
        valid=DataLoader(Points(5), 2),
        schedule=Schedule("linear", warmup=2),
        folder=folder,
        resume=load_checkpoint(folder, model, optimizer) if folder.exists() else None,
        seed=seed,
        log=rows.append,
    )
    return (weights(model), moments(model, optimizer)), seen, rows


@pytest.mark.parametrize(("batch_size", "accumulate"), [(4, 1), (2, 2)])
def test_it_equals_a_plain_torch_loop(batch_size, accumulate):
    model, rows, losses = network(noisy=False), [], []
    reference = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(reference.parameters(), lr=0.05)
    for _ in range(3):
        for batch in DataLoader(Points(), 4):
            optimizer.zero_grad()
            losses.append(mean_error(reference, batch))
            losses[-1].backward()
            nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
            optimizer.step()
    outcome = fit(
        model,
        torch.optim.AdamW(model.parameters(), lr=0.05),
        FitOptions(epochs=3, clip=1.0, accumulate=accumulate),
        train=DataLoader(Points(), batch_size),
        loss=mean_error,
        valid=DataLoader(Points(5), 2),
        log=rows.append,
    )
    torch.testing.assert_close(weights(model), weights(reference))
    assert [row["train/loss"] for row in rows] == pytest.approx([loss.item() for loss in losses], rel=1e-5)
    whole = mean_error(reference, next(iter(DataLoader(Points(5), 5))))
    assert outcome.validation.scores == {"loss": pytest.approx(whole.item(), rel=1e-5)}
    assert rows[-1]["samples"] == 3 * len(Points())


LOADERS = {
    "shuffle": lambda: DataLoader(Augmented(), 4, shuffle=True),
    "workers": lambda: DataLoader(Augmented(), 4, shuffle=True, num_workers=2, persistent_workers=True),
    "generator": lambda: DataLoader(Augmented(), 4, shuffle=True, generator=torch.Generator().manual_seed(1)),
    "own generators": lambda: DataLoader(OwnGenerators(), 4, shuffle=True),
    "weighted": lambda: DataLoader(Augmented(), 4, sampler=WeightedRandomSampler(range(1, 16), 15, replacement=False)),
    "set_epoch": lambda: DataLoader(Augmented(), 4, sampler=DistributedSampler(Points(), num_replicas=1, rank=0)),
    "batch sampler": lambda: DataLoader(Augmented(), batch_sampler=BatchSampler(RandomSampler(Points()), 4, False)),
}


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("kind", LOADERS)
def test_a_resumed_run_equals_the_unbroken_one(tmp_path, kind):
    whole, whole_seen, whole_rows = run(LOADERS[kind](), tmp_path / "whole")
    seen, rows = [], []
    for stop_at in (1, 4, 7, None):
        state, more_seen, more_rows = run(LOADERS[kind](), tmp_path / "broken", stop_at=stop_at)
        seen, rows = seen + more_seen, rows + more_rows
    assert_same((state, seen), (whole, whole_seen))
    assert rows == whole_rows
    order, inputs, _ = (torch.cat(column) for column in zip(*seen, strict=True))
    first, second = order.chunk(2)
    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(15))
    assert not first.equal(second)
    noise = (inputs - Points().x[order])[:, 0]
    assert len(set(noise.tolist())) == 30


def test_the_seed_decides_the_batches_and_the_number_of_workers_does_not(tmp_path):
    seen = run(LOADERS["shuffle"](), tmp_path / "none")[1]
    assert_same(run(DataLoader(Augmented(), 4, shuffle=True, num_workers=1), tmp_path / "one")[1], seen)
    assert not run(LOADERS["shuffle"](), tmp_path / "other", seed=1)[1][0][0].equal(seen[0][0])


def test_another_order_starts_the_epoch_again(tmp_path):
    run(DataLoader(Points(), 4, shuffle=True), tmp_path / "run", stop_at=2)
    seen = run(DataLoader(Points(), 4), tmp_path / "run")[1]
    assert torch.cat([batch[0] for batch in seen]).tolist() == 2 * list(range(15))


def test_a_loader_of_ready_batches_is_taken_as_it_is(tmp_path):
    batches = list(DataLoader(Points(), 4))
    assert_same(run(DataLoader(batches, batch_size=None), tmp_path / "run")[1], 2 * batches)


def test_two_ranks_equal_one_that_accumulates():
    ranks.on_two_ranks(ranks.loader_matches_one_rank, ranks.loader_run(accumulate=2))


def signalled_run(folder):
    os.setpgrp()

    def loss(model, batch):
        # From another process, as a scheduler sends it: a worker takes its parent's SIGTERM as a request to exit.
        subprocess.run(["sh", "-c", f"kill -TERM -{os.getpid()}"], start_new_session=True, check=True)
        return mean_error(model, batch)

    model = network()
    loader = DataLoader(Points(), 1, num_workers=1, multiprocessing_context="fork")
    options = FitOptions(accumulate=8)
    outcome = fit(model, torch.optim.SGD(model.parameters()), options, train=loader, loss=loss, folder=folder)
    assert (outcome.step, outcome.signal) == (1, signal.SIGTERM)


@pytest.mark.skipif(not hasattr(os, "killpg"), reason="needs process groups")
def test_a_signal_to_the_whole_process_group_spares_the_workers_and_saves(tmp_path):
    process = FORKS.Process(target=signalled_run, args=(tmp_path,))
    process.start()
    process.join()
    assert process.exitcode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["step-00000001"]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(Points())


class Unseeded(Points):
    def __getitem__(self, index):
        index, x, y = super().__getitem__(index)
        return index, x + np.random.default_rng().random(), y


class Rotating(list):
    """A sampler that counts the epochs by itself."""

    def __iter__(self):
        self.append(self.pop(0))
        return super().__iter__()


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (DataLoader(Stream(), 4), "IterableDataset"),
        (DataLoader(Unseeded(), 4), "a batch differs"),
        (DataLoader(Points(), 4, sampler=Rotating(range(15))), "order cannot be repeated"),
        (DataLoader(Points(), 4, sampler=DistributedSampler(Points(), 2, 0)), "DistributedSampler"),
        (DataLoader(Points(), 4, sampler=iter(range(15))), "no length"),
        (list(DataLoader(Points(), 4)), "batch_size=None"),
    ],
)
def test_a_loader_that_cannot_resume_exactly_is_refused_at_once(tmp_path, loader, message):
    with pytest.raises(InputError, match=message):
        run(loader, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_without_checkpoints_any_randomness_will_do():
    model = network()
    assert fit(model, torch.optim.SGD(model.parameters()), train=DataLoader(Unseeded(), 4), loss=mean_error).step == 4


def test_arguments_of_the_two_forms_do_not_mix_and_the_loss_is_one_number():
    model, loader = network(), DataLoader(Points(), 4)
    optimizer = torch.optim.SGD(model.parameters())
    for first, keywords in [(model, {}), (model, {"train": loader}), (Toy(), {"valid": loader})]:
        with pytest.raises(InputError, match="train=LOADER"):
            fit(first, optimizer, **keywords)
    with pytest.raises(InputError, match=r"shape \[4, 1\]"):
        fit(model, optimizer, train=loader, loss=lambda model, batch: model(batch[1]))
