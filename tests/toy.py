"""A small model and task with the awkward features: a tie, BatchNorm, dropout, ragged batches, augmentation."""

import random

import numpy as np
import torch
from torch import nn

from frostline.core import (
    FitOptions,
    FreezeRule,
    FreezeSchedule,
    Group,
    Schedule,
    build_optimizer,
    fit,
    load_checkpoint,
)


class Net(nn.Module):
    def __init__(self, noisy=True):
        super().__init__()
        self.embed = nn.Embedding(11, 4)
        blocks = (
            nn.Sequential(nn.Linear(4, 4), *([nn.BatchNorm1d(4), nn.Dropout(0.3)] if noisy else [nn.Tanh()]))
            for _ in range(3)
        )
        self.encoder = nn.Sequential(*blocks)
        self.decoder = nn.Linear(4, 4)
        self.head = nn.Linear(4, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens, noise=0.0):
        return self.head(self.decoder(self.encoder(self.embed(tokens) + noise)))


class Toy:
    metric, higher_is_better = "error", False

    def __init__(self, sizes=(3, 6, 2, 5, 4, 2, 7), noisy=True, seed=0):
        torch.manual_seed(seed)
        self.model, self.noisy, self.seen = Net(noisy), noisy, []
        self.data = {
            split: [(f"{split}{i}", torch.randint(11, (size,))) for i, size in enumerate(lengths)]
            for split, lengths in {"train": sizes, "valid": (2, 3, 4)}.items()
        }

    def batch_count(self, split):
        return len(self.data.get(split, ()))

    def batches(self, split, shard, epoch, position):
        order = list(self.data[split])
        if self.noisy and split == "train":
            random.Random(epoch).shuffle(order)
        for name, tokens in shard.take(order, position):
            # Draws from all three global generators, in validation too.
            noise = (random.random() + np.random.rand() + float(torch.rand(()))) / 10
            yield name, tokens, noise if self.noisy and split == "train" else 0.0

    def example_ids(self, batch):
        return [batch[0]]

    def loss(self, batch):
        name, tokens, noise = batch
        self.seen.append(name)
        tokens = tokens.to(self.model.embed.weight.device)
        return nn.functional.cross_entropy(self.model(tokens, noise), (tokens + 1) % 11, reduction="sum"), len(tokens)

    def score(self, batch):
        summed, count = Toy.loss(self, batch)
        self.seen.pop()
        return {"error": float(summed), "tokens": count}, [{"id": batch[0]}]

    def scores(self, totals):
        return {"error": totals["error"] / totals["tokens"], "tokens": totals["tokens"]}


class Shuffled:
    """A task of 50 examples in batches of 2, which ``shuffle`` puts in order on each call."""

    metric, higher_is_better = "error", False

    def __init__(self, shuffle):
        self.model, self.shuffle, self.seen = nn.Linear(1, 1), shuffle, []

    def batch_count(self, split):
        return 25 if split == "train" else 0

    def batches(self, split, shard, epoch, position):
        self.shuffle(order := list(range(50)))
        return shard.take([order[start : start + 2] for start in range(0, 50, 2)], position)

    def example_ids(self, batch):
        return batch

    def loss(self, batch):
        self.seen += batch
        return self.model(torch.tensor(batch)[:, None] / 50).square().sum(), len(batch)


class Points(torch.utils.data.Dataset):
    """Examples (index, x, the sum of x), for a DataLoader."""

    def __init__(self, size=15):
        self.x = torch.randn(size, 3, generator=torch.Generator().manual_seed(size))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return index, self.x[index], self.x[index].sum()


def mean_error(model, batch):
    return nn.functional.mse_loss(model(batch[1])[:, 0], batch[2])


def staged_run(folder, resume=False, device="cpu", **options):
    """Accumulation, groups, a schedule and a gradual unfreeze. Returns the task, optimizer and metric rows."""
    task, rows = Toy(), []
    task.model.to(device)
    if resume:
        nn.init.zeros_(task.model.decoder.weight)
    freezing = FreezeSchedule(task.model, [FreezeRule("encoder", until=5, gradual=True)], warmup=3)
    optimizer = build_optimizer(task.model, torch.optim.AdamW, [Group("encoder", lr=1e-3)], lr=1e-2)
    fit(
        task,
        optimizer,
        FitOptions(**{"max_steps": 9, "accumulate": 2, "clip": 1.0} | options),
        schedule=Schedule("cosine", warmup=2),
        freezing=freezing,
        folder=folder,
        resume=load_checkpoint(folder, task.model, optimizer) if resume else None,
        log=rows.append,
    )
    return task, optimizer, rows


def weights(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def moments(model, optimizer):
    return {
        f"{name}/{key}": value.clone() if torch.is_tensor(value) else value
        for name, parameter in model.named_parameters()
        for key, value in optimizer.state.get(parameter, {}).items()
    }


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


def take_steps(model, optimizer, count=2):
    for _ in range(count):
        optimizer.zero_grad()
        model(torch.arange(8)).square().mean().backward()
        optimizer.step()
