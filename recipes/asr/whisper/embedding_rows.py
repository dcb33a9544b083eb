"""Training only some rows of the embedding, and of the output layer, which is usually tied to it.

The tensor and its optimizer state stay whole, so checkpoints are as ever, and a resume may change the rows.
The backward pass into the decoder still runs over the whole vocabulary.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from ....core.names import local_part
from ....core.training.ranks import current_shard
from .modules import Whisper


def limit_embedding_rows(model: Whisper, tokens: Iterable[int], optimizer: Optimizer, sharded: bool = False) -> None:
    table = model.model.decoder.embed_tokens
    rows = torch.tensor(sorted(tokens), device=table.weight.device)
    trains = torch.zeros(len(table.weight), 1, dtype=torch.bool, device=rows.device).index_fill_(0, rows, True)
    # Sparse gradients make the host wait for a GPU, and DDP sums only dense ones.
    # LBFGS calls the model inside its step, and leaves a row without gradient alone.
    is_lbfgs = isinstance(optimizer, torch.optim.LBFGS)
    sparse = rows.is_cpu and current_shard().size == 1 and not is_lbfgs
    table.forward = partial(_embed, table, trains, sparse)
    model.proj_out.forward = partial(_project, model.proj_out, rows, sparse)
    if not is_lbfgs:
        for layer in [table] if model.proj_out.weight is table.weight else [table, model.proj_out]:
            narrowing = _Sparing(layer, trains) if sharded else _Narrowing(layer.weight, rows)
            optimizer.register_step_pre_hook(narrowing.narrow)
            optimizer.register_step_post_hook(narrowing.widen)


class _Product(torch.autograd.Function):
    """states @ weight.T, with a gradient for only ``rows`` of the weight."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, rows: Tensor, sparse: bool) -> Tensor:
        context.save_for_backward(states, weight, rows)
        context.sparse = sparse
        return functional.linear(states, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        states, weight, rows = context.saved_tensors
        of_states = (gradient @ weight.to(gradient.dtype)).to(states.dtype)
        if not context.needs_input_grad[1]:
            return of_states, None, None, None
        values = (gradient[:, rows].T @ states.to(gradient.dtype)).to(weight.dtype)
        if not context.sparse:
            return of_states, torch.zeros_like(weight).index_copy_(0, rows, values), None, None
        of_weight = torch.sparse_coo_tensor(rows[None], values, weight.shape, is_coalesced=True, check_invariants=False)
        return of_states, of_weight, None, None


def _embed(table: nn.Embedding, trains: Tensor, sparse: bool, tokens: Tensor) -> Tensor:
    """``trains`` is (vocabulary, 1): true for the rows that do."""
    weight = table.weight
    found = functional.embedding(tokens, weight, table.padding_idx, sparse=sparse and weight.is_leaf)
    return torch.where(trains[tokens], found, found.detach()) if found.requires_grad else found


def _project(layer: nn.Linear, rows: Tensor, sparse: bool, states: Tensor) -> Tensor:
    weight = layer.weight
    logits: Tensor = _Product.apply(states, weight, rows, sparse and weight.is_leaf)  # type: ignore[no-untyped-call]
    return logits


class _Narrowing:
    """For the length of an optimizer's step, the weight and its state are only their rows that train."""

    def __init__(self, weight: nn.Parameter, rows: Tensor) -> None:
        self._weight = weight
        self._rows = rows
        self._whole: Tensor | None = None
        self._whole_state: dict[str, Tensor] = {}

    def narrow(self, optimizer: Optimizer, *arguments: object) -> None:
        weight = self._weight
        if weight.grad is None or not any(p is weight for group in optimizer.param_groups for p in group["params"]):
            return
        gradient = weight.grad.index_select(0, self._rows).to_dense()
        state = optimizer.state[weight]
        self._whole = weight.data
        self._whole_state = _by_row(state, len(weight))
        state |= {key: value[self._rows] for key, value in self._whole_state.items()}
        weight.data = self._whole[self._rows]
        weight.grad = gradient

    def widen(self, optimizer: Optimizer, *arguments: object) -> None:
        if self._whole is None:
            return
        state = optimizer.state[self._weight]
        for key, value in _by_row(state, len(self._rows)).items():
            if key not in self._whole_state:
                self._whole_state[key] = value.new_zeros(len(self._whole), *value.shape[1:])
            state[key] = self._whole_state[key].index_copy_(0, self._rows, value)
        self._weight.grad = None
        self._weight.data = self._whole.index_copy_(0, self._rows, self._weight.data)
        self._whole = None


class _Sparing:
    """A sharded weight takes its step whole, and the rows that do not train are then put back."""

    def __init__(self, table: nn.Embedding | nn.Linear, trains: Tensor) -> None:
        self._table = table
        shard = current_shard()
        self._trains = trains.chunk(shard.size)[shard.rank]  # as FSDP cuts it
        self._before: Tensor | None = None

    def narrow(self, optimizer: Optimizer, *arguments: object) -> None:
        weight = self._table.weight
        self._before = None if weight.grad is None else local_part(weight.detach()).clone()

    def widen(self, optimizer: Optimizer, *arguments: object) -> None:
        if self._before is not None:
            own = local_part(self._table.weight.detach())
            torch.where(self._trains, own, self._before, out=own)
        self._before = None


def _by_row(state: dict[str, Any], rows: int) -> dict[str, Tensor]:
    return {key: value for key, value in state.items() if isinstance(value, Tensor) and value.shape[:1] == (rows,)}
