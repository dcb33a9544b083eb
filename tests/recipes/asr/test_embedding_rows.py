"""model.embedding_rows=corpus against plain torch with a masked gradient."""

import copy
from itertools import pairwise

import pytest
import torch
from whispers import make_task

from frostline.core import Shard, read_weights

pytestmark = pytest.mark.usefixtures("short_window")

TABLE = "model.decoder.embed_tokens.weight"


def adamw(parameters):
    return torch.optim.AdamW(parameters, 1e-2, weight_decay=0.1, eps=1e-4, fused=True)


def sgd(parameters):
    return torch.optim.SGD(parameters, 1e-2, momentum=0.9, weight_decay=0.1)


@pytest.mark.parametrize(
    ("make", "device"), [(adamw, "cpu"), (sgd, "cpu"), pytest.param(sgd, "cuda", marks=pytest.mark.cuda)]
)
def test_it_is_a_dense_step_with_the_other_rows_put_back(make, device):
    ours, plain = make_task(), make_task(embedding_rows="all")
    ours.model.to(device)
    plain.model.to(device)
    plain.model.load_state_dict(ours.model.state_dict())
    start = copy.deepcopy(plain.model.state_dict())[TABLE]
    others = torch.ones(len(start), dtype=torch.bool)
    others[[token for example in ours.corpus.splits["train"] for token in ours.network.text.encode(example.text)]] = (
        False
    )
    optimizers = [make(task.model.parameters()) for task in (ours, plain)]
    ours.network.start_training(optimizers[0])
    table = plain.model.get_parameter(TABLE)
    for batch in list(ours.batches("train", Shard(), 0, 0))[:3]:
        for task, optimizer in zip((ours, plain), optimizers, strict=True):
            optimizer.zero_grad()
            task.loss(batch)[0].backward()
            optimizer.step()
        table.data[others] = start[others]
    torch.testing.assert_close(ours.model.state_dict(), plain.model.state_dict(), atol=1e-4, rtol=1e-4)
    assert torch.equal(ours.model.get_parameter(TABLE)[others], start[others])
    assert (table != start).any(1).sum() == 7


@pytest.mark.parametrize(
    "more",
    [[], ["trainer.accumulate=2", "average=ema"], ["trainer.step_in_backward=true"], ["trainer.precision=bf16"]],
    ids=["plain", "accumulated", "in backward", "bf16"],
)
def test_a_resume_may_change_the_rows(smoke, train, more):
    assert "only the corpus's 7 of" in smoke("trainer.stop_at=1", *more, "hydra.run.dir=run").out
    tables = [read_weights("run")[TABLE].clone()]
    for step, rows in enumerate(["corpus", "all", "corpus"], 2):
        train("resume=run", f"model.embedding_rows={rows}", f"trainer.stop_at={step}")
        tables.append(read_weights("run")[TABLE].clone())
    moved = [int((a != b).any(1).sum()) for a, b in pairwise(tables)]
    assert moved == [7, len(tables[0]), 7]
