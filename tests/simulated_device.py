"""A GPU simulated on the CPU, so that the project's device branches run unchanged, and their cost can be counted.

    with simulated("cuda") as counts:
        ...
        counts.reset()
        one_step()
        assert counts.syncs <= 2, counts.places

Tensors stay on the CPU, with a mark on their storage. Two torch modes make them answer as device tensors, refuse
what a device refuses, apply CUDA's autocast, and count. It shows no times, memory, kernel choice, streams or random
numbers of a device. Other threads see plain CPU tensors, and child processes that are not forked see no device.
Its list of what syncs is written by hand, so that count is a lower bound.
"""

import contextlib
import os
import re
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import torch._dynamo  # first imported on the simulated device, it would keep the stand-ins for good
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

# CUDA's lists, from ATen/autocast_mode.h, by the names that Python calls.
LOWERED = {"linear", "matmul", "__matmul__", "mm", "mv", "bmm", "addmm", "addbmm", "baddbmm", "einsum", "prelu"}
LOWERED |= {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "scaled_dot_product_attention"}
WIDENED = {"layer_norm", "group_norm", "rms_norm", "exp", "expm1", "log", "log10", "log2", "log1p", "pow", "__pow__"}
WIDENED |= {"reciprocal", "rsqrt", "softplus", "logsumexp", "cosine_similarity", "cdist", "softmax", "log_softmax"}
WIDENED |= {"cross_entropy", "nll_loss", "kl_div", "l1_loss", "mse_loss", "binary_cross_entropy_with_logits"}
WIDENED |= {"sum", "prod", "cumsum", "cumprod", "norm", "linalg_vector_norm"}

INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
#: These take tensors of the host beside a first one on the device.
TAKE_HOST_TENSORS = {"__getitem__", "__setitem__", "index_put", "index_put_", "ctc_loss"}
#: These use no more of their second tensor than its description, or replace the first by it.
COMPARE_NO_DEVICES = {"__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as", "backward"}
DESCRIPTIONS = {"size", "dim", "numel", "stride", "data_ptr", "untyped_storage", "__len__", "__hash__"}
FROM_PYTHON_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
NO_KERNEL = re.compile(r"(new_)?empty.*|_unsafe_view|_local_scalar_dense|_nnz|is_.*|.*_dim|_sparse_coo_tensor.*")
#: The host needs their result, or its size.
DATA_DEPENDENT = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
NOT_THE_CALLER = (str(Path(torch.__file__).parent) + os.sep, __file__, contextlib.__file__)


@dataclass
class Counts:
    #: ATen ops on the device that are no views.
    launches: int = 0
    #: For each line of code, how often the host waited there: for a read from the device, or for a blocking upload.
    places: Counter = field(default_factory=Counter)

    @property
    def syncs(self):
        return self.places.total()

    def reset(self):
        self.launches = 0
        self.places.clear()


@contextmanager
def simulated(kind, counting=True):
    """Inside, torch sees one GPU of this ``kind``: "cuda" or "mps". Gives the ``Counts``, which go on rising.

    Without ``counting`` it gives None, and takes half the time.
    """
    device = _Device(kind)
    kernels = _Kernels(device)
    run_backward = torch.autograd._engine_run_backward

    def backward(*arguments, **options):  # torch suspends a function mode for the whole of Tensor.backward
        with device, nullcontext() if counting else kernels:
            return run_backward(*arguments, **options)

    replaced = device.runtime() | {"torch.autograd._engine_run_backward": backward}
    with ExitStack() as stack:
        _forget_hardware()
        stack.callback(_forget_hardware)
        for name, replacement in replaced.items():
            stack.enter_context(mock.patch(name, replacement))
        stack.enter_context(kernels if counting else nullcontext())
        stack.enter_context(device)
        yield device.counts if counting else None


def _forget_hardware():
    for name, value in vars(sys.modules.get("transformers.utils.import_utils", os)).items():
        if re.search("cuda|gpu|mps|tf32", name) and hasattr(value, "cache_clear"):
            value.cache_clear()


def _storage(tensor):
    """Its Python object lives as long as its memory, so it can carry marks."""
    if not tensor.is_sparse:
        return tensor.untyped_storage()
    with torch._C._DisableTorchDispatch():
        return tensor._values().untyped_storage()


def _is_on_device(tensor):
    return hasattr(_storage(tensor), "is_on_device")


def _mark(value):
    for tensor in _tensors(value):
        _storage(tensor).is_on_device = True
    return value


def _tensors(*values):
    found = []
    for value in values:
        if isinstance(value, (list, tuple)):
            found += _tensors(*value)
        elif isinstance(value, Tensor):
            found.append(value)
    return found


def _mapped(change, value):
    if isinstance(value, Tensor):
        return change(value)
    return type(value)(_mapped(change, item) for item in value) if type(value) in (list, tuple) else value


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, device, to_device, non_blocking):
        context.back = device, not to_device, False
        with device.transferring(non_blocking), torch._C.DisableTorchFunction():
            return _mark(tensor.clone()) if to_device else tensor.clone()

    @staticmethod
    def backward(context, gradient):
        return _Transfer.apply(gradient, *context.back), None, None, None


class _Device(TorchFunctionMode):
    """What Python sees of the device."""

    def __init__(self, kind):
        self.kind = kind
        self.counts = Counts()
        self.is_transferring = False
        self._owner = os.getpid(), threading.get_ident()
        self._casts = {}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in DESCRIPTIONS:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._to(name, args, kwargs)
        if name in ("copy_", "_foreach_copy_"):
            return self._copy(func, args, kwargs)
        if name in FROM_PYTHON_DATA or kwargs.get("device") is not None or kwargs.get("pin_memory"):
            return self._make(func, name, args, kwargs)
        tensors = _tensors(*args, *kwargs.values())
        on_host = [tensor for tensor in tensors if not _is_on_device(tensor)]
        if len(on_host) == len(tensors):
            return func(*args, **kwargs)
        self._check(name, tensors, on_host)
        if name == "get_device":
            return 0
        if name == "tolist":
            self.wait()
        if name == "__deepcopy__":
            with self.transferring(non_blocking=True):
                return _mark(func(*args, **kwargs))
        if (name in LOWERED or name in WIDENED) and torch.is_autocast_enabled(self.kind):
            dtype = torch.get_autocast_dtype(self.kind) if name in LOWERED else torch.float32
            args = _mapped(lambda tensor: self._autocast(tensor, dtype), args)
            kwargs = {key: _mapped(lambda tensor: self._autocast(tensor, dtype), of) for key, of in kwargs.items()}
        result = func(*args, **kwargs)
        return result if name in COMPARE_NO_DEVICES else self._placed(result)

    def wait(self):
        if threading.get_ident() == self._owner[1]:
            frame = sys._getframe()
            while frame.f_back and frame.f_code.co_filename.startswith(NOT_THE_CALLER):
                frame = frame.f_back
            self.counts.places[f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"] += 1

    @contextmanager
    def transferring(self, non_blocking):
        self._check_process()
        self.counts.launches += 1
        if not non_blocking:
            self.wait()
        self.is_transferring = True
        try:
            yield
        finally:
            self.is_transferring = False

    def runtime(self):
        """Stand-ins for torch's functions, by name."""
        is_cuda = self.kind == "cuda"
        memory = 80 << 30
        properties = SimpleNamespace(name="simulated", total_memory=memory, major=9, minor=0)
        answers = {"cuda.is_available": is_cuda, "cuda.device_count": int(is_cuda), "cuda.current_device": 0}
        answers |= {"backends.mps.is_available": not is_cuda, "mps.is_available": not is_cuda}
        answers |= {"accelerator.is_available": True, "accelerator.current_device_index": 0}
        answers |= {"cuda.is_bf16_supported": True, "cuda.is_current_stream_capturing": False}
        answers |= {"cuda.get_device_name": "simulated", "cuda.get_device_capability": (9, 0)}
        answers |= {"cuda.get_device_properties": properties, "cuda.mem_get_info": (memory, memory)}
        answers |= {f"cuda.{peak}memory_{kind}": 0 for peak in ("", "max_") for kind in ("allocated", "reserved")}
        answers |= {f"{module}.get_rng_state": torch.zeros(1, dtype=torch.uint8) for module in ("cuda", "mps")}
        answers |= {"cuda.random.get_rng_state": answers["cuda.get_rng_state"], "cuda.stream": nullcontext()}
        idle = ["cuda.set_device", "cuda.reset_peak_memory_stats", "accelerator.set_device_index", "mps.manual_seed"]
        idle += [f"{module}.{name}" for module in ("cuda", "mps") for name in ("set_rng_state", "empty_cache")]
        answers |= dict.fromkeys([*idle, "Tensor.record_stream"])
        answers["accelerator.current_accelerator"] = torch.device(self.kind)
        replaced = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}

        class Queue:
            """An event or a stream. All work is done when it is asked for."""

            __init__ = record = wait = wait_event = wait_stream = lambda *_, **__: None
            query = staticmethod(lambda: True)
            is_capturing = staticmethod(lambda: False)
            record_event = staticmethod(lambda: Queue())
            synchronize = staticmethod(self.wait)

        replaced |= dict.fromkeys(["Event", "cuda.Event", "cuda.Stream"], Queue)
        replaced |= dict.fromkeys(["cuda.current_stream", "accelerator.current_stream"], Queue)
        replaced |= {f"{module}.synchronize": lambda *_: self.wait() for module in ("cuda", "mps", "accelerator")}
        replaced["clear_autocast_cache"] = lambda clear=torch.clear_autocast_cache: (clear(), self._casts.clear())
        # A DataLoader pins on a thread of its own, which no mode reaches.
        replaced["Tensor.pin_memory"] = lambda tensor: self._pin(tensor)
        replaced["Tensor.is_pinned"] = lambda tensor: hasattr(_storage(tensor), "is_locked")
        return {f"torch.{name}": replacement for name, replacement in replaced.items()}

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name not in ("device", "is_cpu", "is_cuda", "is_mps") or not _is_on_device(tensor):
            return getter(tensor)
        return torch.device(self.kind, 0) if name == "device" else name == f"is_{self.kind}"

    def _to(self, name, args, kwargs):
        tensor, *rest = args
        copy = kwargs.pop("copy", False)
        if name in ("cpu", "cuda"):
            rest = [name]
        elif rest and isinstance(rest[0], Tensor):
            rest[:1] = self.kind if _is_on_device(rest[0]) else rest[0].device, rest[0].dtype
        target, dtype, non_blocking, layout = torch._C._nn._parse_to(*rest, **kwargs)
        was_on_device = _is_on_device(tensor)
        to_device = was_on_device if target is None else self._is_device(target)
        options = {"dtype": dtype, "memory_format": layout or torch.preserve_format}
        if target is not None and (target.type == "meta" or tensor.is_meta):
            with self.transferring(non_blocking=True):
                return tensor.to("cpu" if to_device else target, **options)
        if to_device == was_on_device:
            result = tensor.to(copy=copy, **options)
        elif to_device:
            result = _Transfer.apply(tensor.to(**options), self, True, non_blocking)
        else:
            result = _Transfer.apply(tensor, self, False, non_blocking).to(**options)
        return self._placed(result) if to_device else result

    def _copy(self, func, args, kwargs):
        if len({_is_on_device(tensor) for tensor in _tensors(args)}) == 1:
            return func(*args, **kwargs)
        with self.transferring(kwargs.get("non_blocking") or any(args[2:])):
            return func(*args, **kwargs)

    def _make(self, func, name, args, kwargs):
        """A call that names the device of its result, or builds one from Python's data."""
        target = kwargs.get("device")
        if name in ("as_tensor", "asarray") and isinstance(args[0], Tensor):
            return self._to("to", args[:1], {"device": target, "dtype": kwargs.get("dtype", (*args, None)[1])})
        is_like_device = name == "new_tensor" and _is_on_device(args[0])
        to_device = is_like_device if target is None else self._is_device(target)
        if name == "_parse_to":
            return func(*args, **kwargs)
        pins = kwargs.pop("pin_memory", False)
        self.is_transferring = True
        try:
            made = func(*args, **kwargs | ({"device": "cpu"} if to_device else {}))
        finally:
            self.is_transferring = False
        if to_device and name in FROM_PYTHON_DATA and made.numel():
            with self.transferring(non_blocking=False):
                made = made.detach().clone().requires_grad_(made.requires_grad)
        elif to_device:
            self._check_process()
            self.counts.launches += any(tensor.numel() for tensor in _tensors(made)) and not NO_KERNEL.fullmatch(name)
        return self._placed(made) if to_device else self._pin(made) if pins else made

    def _is_device(self, target):
        kind = self.kind if isinstance(target, int) else torch.device(target).type
        if kind not in (self.kind, "cpu", "meta"):
            raise RuntimeError(f"There is no {kind} device.")
        return kind == self.kind

    def _placed(self, result):
        if self.kind == "mps" and any(tensor.dtype == torch.float64 for tensor in _tensors(result)):
            raise TypeError("MPS has no float64.")
        return _mark(result)

    def _pin(self, tensor):
        self._check_process()
        if _is_on_device(tensor):
            raise RuntimeError("Only CPU tensors can be pinned.")
        pinned = tensor if tensor.is_pinned() else tensor.clone()
        _storage(pinned).is_locked = True
        return pinned

    def _check(self, name, tensors, on_host):
        if name in ("numpy", "__array__"):
            raise TypeError(f"A {self.kind} tensor cannot be converted to numpy. Use Tensor.cpu() first.")
        if name == "ctc_loss" and self.kind == "mps":
            raise NotImplementedError("The operator aten::_ctc_loss is not implemented for MPS.")
        may_mix = name in COMPARE_NO_DEVICES or (name in TAKE_HOST_TENSORS and _is_on_device(tensors[0]))
        # A number on the host goes into a kernel as an argument, but cannot take its result.
        is_written = name.endswith("_") and not name.endswith("__") and not _is_on_device(tensors[0])
        if not may_mix and (is_written or any(tensor.ndim for tensor in on_host)):
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found {self.kind} and cpu.")

    def _check_process(self):
        if os.getpid() != self._owner[0]:
            raise RuntimeError(f"A forked process cannot use {self.kind}.")

    def _autocast(self, tensor, dtype):
        """Autocast keeps its copy only of a weight that requires a gradient."""
        if not (tensor.is_floating_point() and _is_on_device(tensor)) or tensor.dtype in (dtype, torch.float64):
            return tensor
        is_weight = tensor.dtype == torch.float32 and tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
        if not (is_weight and torch.is_autocast_cache_enabled()):
            return tensor.to(dtype)
        if id(tensor) not in self._casts:
            with torch.enable_grad():
                self._casts[id(tensor)] = tensor, tensor.to(dtype)
        return self._casts[id(tensor)][1]


class _Kernels(TorchDispatchMode):
    """Sees every ATen op, those of the backward pass too. What a device tensor goes into is on the device."""

    def __init__(self, device):
        super().__init__()
        self._device = device
        self._kinds = {}

    @classmethod
    def _should_skip_dynamo(cls):  # its wrapper would double the time of each op
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            result = func(*args, **kwargs)
            if self._device.is_transferring or not any(map(_is_on_device, _tensors(*args, *kwargs.values()))):
                return result
            if func not in self._kinds:
                name = func.overloadpacket.__name__
                is_view = func.is_view or torch.Tag.inplace_view in func.tags or NO_KERNEL.fullmatch(name)
                self._kinds[func] = name, not is_view, not DATA_DEPENDENT.isdisjoint(func.tags)
            name, launches, waits = self._kinds[func]
            if name in INDEXING:  # a mask's size is read back, and a list of indices is uploaded
                waits = any(index.dtype == torch.bool or not _is_on_device(index) for index in _tensors(args[1]))
            elif name == "isin":  # past this size it sorts, and drops duplicates
                waits = torch.as_tensor(args[1]).numel() >= 10 * torch.as_tensor(args[0]).numel() ** 0.145
            elif name in ("_coalesce", "index_select"):
                waits = args[0].is_sparse
            self._device.counts.launches += launches
            if waits:
                self._device.wait()
            return _mark(result)
