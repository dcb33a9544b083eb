"""A model's tensors by plain name: wrappers removed, aliases of tied tensors known."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from .errors import InputError
from .selectors import NameTree

EXTRA_STATE = "_extra_state"
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")


def unwrap(module: nn.Module) -> nn.Module:
    """The module inside any DDP, DataParallel, torch.compile and activation checkpointing wrappers."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(module.module)
    inner = next((module._modules[name] for name in _WRAPPED if name in module._modules), None)
    return module if inner is None else unwrap(inner)


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def own_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The module's parameters and buffers, without its children's."""
    entries = chain(module._parameters.items(), module._buffers.items())
    return {name: tensor for name, tensor in entries if tensor is not None}


def is_dense(tensor: Tensor) -> bool:
    """True for values that lie in this process's memory: not sparse, quantised, lazy, meta or sharded."""
    is_ordinary = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_ordinary and not (tensor.is_meta or tensor.is_quantized)


def local_part(tensor: Any) -> Tensor:
    """This rank's values of a sharded tensor, or all of a plain one."""
    part: Tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return part


def _walk(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    module = unwrap(module)
    yield path, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _walk(child, join(path, name))


def _saves_itself(module: nn.Module) -> bool:
    methods = ("state_dict", "_save_to_state_dict")
    return bool(module._state_dict_hooks) or any(getattr(type(module), m) is not getattr(nn.Module, m) for m in methods)


class Names:
    """An index of a model. A tied tensor appears under every alias; the first is its main name."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
        self.modules = dict(_walk(model, ""))
        self.tensors: dict[str, Tensor] = {}
        #: The tensors of the model's ``state_dict``: all but the non-persistent buffers.
        self.stored: dict[str, Tensor] = {}
        ties: dict[int, list[str]] = {}
        for path, module in self.modules.items():
            for local, tensor in own_tensors(module).items():
                name = join(path, local)
                self.tensors[name] = tensor
                ties.setdefault(id(tensor), []).append(name)
                if local not in module._non_persistent_buffers_set:
                    self.stored[name] = tensor
        self.aliases = {name: tuple(tie) for tie in ties.values() for name in tie}
        mains = {tie[0]: self.tensors[tie[0]] for tie in ties.values()}
        #: Each parameter once, under its main name.
        self.parameters = {name: tensor for name, tensor in mains.items() if isinstance(tensor, nn.Parameter)}
        self._seen = self._structure()

    def current(self) -> "Names":
        """This index, or a new one if the model has been edited since."""
        return self if self._structure() == self._seen else Names(self.modules[""])

    @cached_property
    def sharers(self) -> dict[str, tuple[str, ...]]:
        """As ``aliases``, with the parameters that are other objects on the same memory."""
        dense = {name: tensor for name, tensor in self.parameters.items() if is_dense(tensor) and tensor.numel()}
        groups: list[list[str]] = []
        reach = ("", 0)
        for device, start, name in sorted((str(t.device), t.data_ptr(), name) for name, t in dense.items()):
            if (device, start) >= reach:
                groups.append([])
            groups[-1] += self.aliases[name]
            # Strided views may interleave without sharing a value, so only their start counts.
            reach = max(reach, (device, start + (dense[name].nbytes if dense[name].is_contiguous() else 1)))
        return self.aliases | {name: tuple(group) for group in groups for name in group}

    @cached_property
    def tree(self) -> NameTree:
        return NameTree(self.tensors, self._parts(), self.modules)

    def owner(self, name: str) -> tuple[nn.Module, str]:
        """The module that holds the tensor, and the tensor's name in it."""
        path, _, local = name.rpartition(".")
        return self.modules[path], local

    def main_stored(self, name: str) -> str:
        """The alias under which a checkpoint stores the tensor."""
        return next(alias for alias in self.aliases[name] if alias in self.stored)

    def unique(self) -> dict[str, Tensor]:
        """Each stored tensor once."""
        return {name: tensor for name, tensor in self.stored.items() if self.main_stored(name) == name}

    def stateful(self) -> dict[str, nn.Module]:
        """The modules that put more than tensors into a state_dict, by the key that it has there."""
        plain = nn.Module.get_extra_state
        return {join(p, EXTRA_STATE): m for p, m in self.modules.items() if type(m).get_extra_state is not plain}

    def self_saving(self) -> dict[str, nn.Module]:
        """The modules that write to a state_dict with code of their own."""
        return {path: module for path, module in self.modules.items() if _saves_itself(module)}

    def added_state(self) -> dict[str, Any]:
        """What those modules add to it."""
        own = {id(tensor) for tensor in self.tensors.values()}
        states = {path: module.state_dict(keep_vars=True) for path, module in self.self_saving().items()}
        entries = {join(path, key): value for path, state in states.items() for key, value in state.items()}
        added = (key for key in entries if key not in self.stored and not key.endswith(EXTRA_STATE))
        return {key: entries[key] for key in added if id(entries[key]) not in own}

    def with_aliases(self, names: Iterable[str]) -> set[str]:
        return {alias for name in names for alias in self.aliases[name]}

    def _structure(self) -> list[object]:
        seen: list[object] = []
        for module in self.modules.values():
            seen += [(name, id(child)) for name, child in module._modules.items()]
            seen += [(name, id(p), p.size()) for name, p in module._parameters.items() if p is not None]
            seen += [(name, buffer.size()) for name, buffer in module._buffers.items() if buffer is not None]
        return seen

    def _parts(self) -> dict[str, str]:
        model = self.modules[""]
        declared = getattr(model, "parts", None)
        if isinstance(declared, Mapping) and all(isinstance(path, str) for path in declared.values()):
            return dict(declared)
        # A transformers model declares its parts in its own way.
        base = getattr(model, "base_model_prefix", None)
        if not isinstance(base, str):
            return {}
        parts = {name: name for name in model._modules if name != base}
        if base and base in self.modules:
            parts = {name: join(base, name) for name in self.modules[base]._modules} | parts
        with suppress(NotImplementedError, AttributeError, StopIteration):
            table = model.get_input_embeddings()  # type: ignore[operator]
            parts.setdefault("embeddings", next(p for p, module in self.modules.items() if module is table))
        return parts
