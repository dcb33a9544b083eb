"""Whisper's attention, over the linear layers of transformers' module."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....core.freezing.lora import effective_weight
from ...common.models.layers import has_hook

#: While decoding: each attention's keys and values so far.
KVCache = dict[nn.Module, tuple[Tensor, Tensor]]


class Wrapper(nn.Module):
    """Has the children of one of transformers' modules, under their names and in their order, and its own forward."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        for name, child in original.named_children():
            self.add_module(name, child)

    def __getattr__(self, name: str) -> Any:  # no annotation describes the children
        return super().__getattr__(name)


class Attention(Wrapper):
    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.heads: int = original.num_heads
        self.dropout: float = original.dropout

    def project(self, states: Tensor) -> tuple[Tensor, Tensor]:
        return self._by_head(self.k_proj(states)), self._by_head(self.v_proj(states))

    def attend(self, states: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
        """``mask`` is (batch, keys): true for those that count, or a number to add to each one's scores."""
        queries = self._by_head(self.q_proj(states))
        if mask is not None:
            mask = mask[:, None, None] if mask.dtype == torch.bool else mask[:, None, None].to(queries.dtype)
        dropout = self.dropout if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask, dropout, is_causal=causal)
        output: Tensor = self.out_proj(mixed.transpose(1, 2).flatten(2))
        return output

    def _by_head(self, states: Tensor) -> Tensor:
        return states.view(*states.shape[:2], self.heads, -1).transpose(1, 2)


class EncoderAttention(Attention):
    def forward(self, states: Tensor, mask: Tensor | None) -> Tensor:
        return self.attend(states, *self.project(states), mask)


class CausalAttention(Attention):
    def forward(self, states: Tensor, cache: KVCache | None) -> Tensor:
        """With a KV cache, it takes any number of tokens first, and then one at a time."""
        keys, values = self.project(states)
        earlier = None if cache is None else cache.get(self)
        if earlier:
            keys = torch.cat([earlier[0], keys], 2)
            values = torch.cat([earlier[1], values], 2)
        if cache is not None:
            cache[self] = keys, values
        return self.attend(states, keys, values, None, causal=not earlier)


class CrossAttention(Attention):
    def forward(self, states: Tensor, encoder_states: Tensor, mask: Tensor | None, cache: KVCache | None) -> Tensor:
        """With a KV cache, a clip may have several rows of ``states``, its beams, side by side."""
        if cache is not None:
            if self not in cache:
                cache[self] = self.project(encoder_states)
            keys, values = cache[self]
            # No query sees another, so a clip's beams can attend as the tokens of one row.
            return self.attend(states.reshape(len(keys), -1, states.shape[2]), keys, values, mask).view_as(states)
        if self._is_cheaper_folded(states, encoder_states) and self._can_fold():
            return self._attend_folded(states, encoder_states, mask)
        return self.attend(states, *self.project(encoder_states), mask)

    def _is_cheaper_folded(self, states: Tensor, encoder_states: Tensor) -> bool:
        """Compares the multiplications of each way, without their common factor."""
        tokens = states.shape[1]
        _, frames, width = encoder_states.shape
        return tokens * (self.heads * frames + width) < frames * (width + tokens)

    def _can_fold(self) -> bool:
        """Folding reads two layers' weights and does not call them. Any parametrization or adapter is in those."""
        has_dropout = self.training and self.dropout
        return not has_dropout and _is_only_its_weights(self.k_proj) and _is_only_its_weights(self.v_proj)

    def _attend_folded(self, states: Tensor, encoder_states: Tensor, mask: Tensor | None) -> Tensor:
        """Never projects the frames, of which there may be 1,500 for a dozen tokens.

        q . (K h) is (q K) . h, and a weighted mean of (V h + b) is V times the mean of h, plus b.
        A bias of the keys would add the same to all of a query's scores, and so change nothing.
        """
        batch, tokens, width = states.shape
        queries = self.q_proj(states) * (width // self.heads) ** -0.5
        queries = queries.view(batch * tokens, self.heads, -1).transpose(0, 1)
        queries = queries @ effective_weight(self.k_proj).view(self.heads, -1, width)
        scores = queries.transpose(0, 1).reshape(batch, -1, width) @ encoder_states.mT
        if mask is not None and mask.dtype == torch.bool:
            scores = scores.masked_fill(~mask[:, None], -torch.inf)
        elif mask is not None:
            scores = scores + mask[:, None].to(scores.dtype)
        means = (scores.softmax(-1) @ encoder_states).view(batch * tokens, self.heads, width).transpose(0, 1)
        values = means @ effective_weight(self.v_proj).view(self.heads, -1, width).mT
        output: Tensor = self.out_proj(values.transpose(0, 1).reshape(batch, tokens, width) + self.v_proj.bias)
        return output


def _is_only_its_weights(layer: nn.Module) -> bool:
    return getattr(layer.forward, "__func__", None) is nn.Linear.forward and not has_hook(layer)
