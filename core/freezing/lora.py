"""LoRA (Hu et al., 2021) on linear layers, which keep their place and their tensors' names."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from ..errors import InputError, require_int, some
from ..names import Names, join
from ..selectors import Selectors, as_selectors
from .frozen import Frozen
from .holds import accept_changes

#: What an adapted layer gains. It computes with weight + scale * B @ A.
TENSORS = A, B, SCALE = "lora_A", "lora_B", "lora_scale"
Stored = TypeVar("Stored")


@dataclass(frozen=True)
class Update:
    a: Tensor
    b: Tensor
    scale: Tensor

    def added_to(self, weight: Tensor) -> Tensor:
        wide = torch.promote_types(weight.dtype, torch.float32)
        with torch.autocast(weight.device.type, enabled=False):
            return torch.addmm(weight.to(wide), (self.b * self.scale).to(wide), self.a.to(wide)).to(weight.dtype)


class Adapters:
    """The effect of one ``add_lora`` call. ``layers`` names the adapted ones."""

    def __init__(self, model: nn.Module, layers: Sequence[str], rank: int, alpha: float, keep: Selectors) -> None:
        index = Names(model)
        kept = {other for name in index.tree.select(keep) for other in index.sharers[name]}
        self.layers = tuple(layers)
        self._model = model
        self._hooks = {path: _adapt(index.modules[path], rank, alpha) for path in layers}
        index = Names(model)
        training = {join(path, name) for path in adapted_layers(index) for name in (A, B)} | kept
        self._frozen = Frozen(index, [name for name in index.tensors if name not in training])

    @torch.no_grad()
    def merge(self) -> None:
        """Add the updates to the weights, remove the adapters, and unfreeze what ``add_lora`` froze."""
        index = Names(self._model)
        while self._hooks:
            path, hook = self._hooks.popitem()
            layer = index.modules[path]
            layer.get_parameter("weight").copy_(effective_weight(layer))
            accept_changes(index, [join(path, "weight")])
            hook.remove()
            for name in TENSORS:
                delattr(layer, name)
        self._frozen.undo()


def add_lora(model: nn.Module, patterns: Selectors, rank: int = 8, alpha: float = 16, keep: Selectors = ()) -> Adapters:
    """Give each linear layer that ``patterns`` match an adapter, and freeze all else but what ``keep`` matches."""
    check_sizes(rank, alpha)
    index = Names(model)
    layers = linear_layers(index, patterns)
    if not layers:
        raise InputError("add_lora needs a selector, such as '**.q_proj'.")
    for path in layers:
        if others := [name for name in index.sharers[join(path, "weight")] if name != join(path, "weight")]:
            raise InputError(f"{path} is tied to {some(others)}, which an adapter would not reach. Leave it out.")
        if any(hasattr(index.modules[path], name) for name in TENSORS):
            raise InputError(f"{path} has an adapter already. Merge that first, or leave the layer out.")
    return Adapters(model, layers, rank, alpha, keep)


def check_sizes(rank: int, alpha: float) -> None:
    require_int("rank", rank, 1)
    if not (isinstance(alpha, int | float) and 0 < alpha < math.inf):
        raise InputError(f"alpha must be a number above 0, not {alpha!r}.")


def linear_layers(index: Names, patterns: Selectors) -> list[str]:
    """The paths of those that ``patterns`` match. A selector that matches none is an error."""
    found: set[str] = set()
    for selector in as_selectors(patterns):
        paths = {name.rpartition(".")[0] for name in index.tree.select(selector)}
        if not (layers := {path for path in paths if can_adapt(index.modules[path])}):
            known = dict.fromkeys(path.rpartition(".")[2] for path, m in index.modules.items() if can_adapt(m))
            raise InputError(
                f"{selector!r} matches no linear layer. The model's are named: {some(known, 12) or 'none'}."
            )
        found |= layers
    return [path for path in index.modules if path in found]


def can_adapt(module: nn.Module) -> bool:
    """nn.MultiheadAttention never calls its output layer, so an adapter there would do nothing."""
    is_called = not isinstance(module, NonDynamicallyQuantizableLinear)
    return isinstance(module, nn.Linear) and is_called and "weight" in module._parameters


def adapted_layers(index: Names) -> list[str]:
    return [path for path, module in index.modules.items() if add_update in module._forward_hooks.values()]


def effective_weight(layer: Any) -> Tensor:
    """For code that reads a layer's weight and does not call it."""
    weight: Tensor = layer.weight
    if not _adds_update(layer):
        return weight
    return Update(layer.lora_A, layer.lora_B, layer.lora_scale).added_to(weight)


@contextmanager
def weights_prepared(*modules: nn.Module) -> Iterator[None]:
    """For decoding on a GPU. Inside, linear layers read their weights with any adapter merged, in autocast's type.

    Otherwise each token would run every adapter, and cast every frozen weight again: autocast keeps its copy only
    of one that trains. On a CPU, merging costs more than it saves. The parameters themselves stay as they are.
    """
    layers: list[Any] = [layer for layer in nn.ModuleList(modules).modules() if can_adapt(layer)]
    with ExitStack() as undo:
        for layer in layers:
            if layer.weight.is_cpu or type(layer).forward is not nn.Linear.forward:
                continue
            device = layer.weight.device.type
            for name, tensor in {"weight": effective_weight(layer), "bias": layer.bias}.items():
                if tensor is None or name in vars(layer) or (tensor.requires_grad and tensor is getattr(layer, name)):
                    continue
                dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype
                vars(layer)[name] = tensor.to(dtype)  # an attribute is found before a parameter of its name
                undo.callback(vars(layer).pop, name)
        yield


def split_adapters(tensors: Mapping[str, Stored]) -> tuple[dict[str, Stored], dict[str, list[Stored]]]:
    """The others, and each adapted layer's A, B and scale."""
    layers = [key.rpartition(".")[0] for key in tensors if key.rpartition(".")[2] == SCALE]
    keys = {path: [join(path, name) for name in TENSORS] for path in layers}
    keys = {path: names for path, names in keys.items() if all(name in tensors for name in names)}
    taken = {name for names in keys.values() for name in names}
    others = {key: value for key, value in tensors.items() if key not in taken}
    return others, {path: [tensors[name] for name in names] for path, names in keys.items()}


def add_update(layer: Any, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: Tensor) -> Tensor:
    """An adapted layer's forward hook."""
    if not _adds_update(layer):
        return output
    given = args[0] if args else kwargs["input"]
    narrow = functional.linear(given.to(layer.lora_A.dtype), layer.lora_A) * layer.lora_scale
    return output + functional.linear(narrow, layer.lora_B).to(output.dtype)


def _adds_update(layer: Any) -> bool:
    """Not inside ``weights_prepared``, where the weight has it already."""
    return "weight" not in vars(layer) and add_update in layer._forward_hooks.values()


def _adapt(layer: Any, rank: int, alpha: float) -> torch.utils.hooks.RemovableHandle:
    like = layer.weight.new_empty(0, dtype=torch.promote_types(layer.weight.dtype, torch.float32))
    layer.lora_A = nn.Parameter(nn.init.kaiming_uniform_(like.new_empty(rank, layer.in_features), a=math.sqrt(5)))
    layer.lora_B = nn.Parameter(like.new_zeros(layer.out_features, rank))
    layer.register_buffer(SCALE, like.new_tensor(alpha / rank))
    hook: torch.utils.hooks.RemovableHandle = layer.register_forward_hook(add_update, prepend=True, with_kwargs=True)
    return hook
