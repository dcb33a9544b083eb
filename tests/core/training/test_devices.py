"""The choice of a device and a precision."""

import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from frostline.core import InputError
from frostline.core.training import precision, ranks

from simulated_device import simulated


def test_a_gpu_that_cannot_be_used_is_an_error_unless_the_cpu_is_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn("The driver is too old", stacklevel=1)))
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match=r"(?s)too old.*device='cpu'"):
        ranks.pick_device("auto")
    assert ranks.pick_device("cpu").type == "cpu"


@pytest.mark.cuda
def test_a_gpu_is_used_without_cudnns_attention():
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        assert ranks.pick_device("auto").type == "cuda"
        assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_an_apple_gpu_is_picked_for_one_process_only(monkeypatch):
    with simulated("mps"):
        assert ranks.pick_device("auto").type == "mps"
        monkeypatch.setenv("WORLD_SIZE", "2")
        assert ranks.pick_device("auto").type == "cpu"
        with pytest.raises(InputError, match="one process"):
            ranks.pick_device("mps")


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("cpu", True)])
def test_a_rank_that_fails_under_nccl_does_not_wait_for_the_others(monkeypatch, device, waits):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(ranks, "dist", mock.Mock(is_initialized=lambda: False))
    with pytest.raises(InputError), ranks.process_group(torch.device(device)):
        raise InputError("only here")
    assert ranks.dist.destroy_process_group.called == waits


@pytest.mark.parametrize(("kind", "wanted"), [("t5", "fp32"), ("whisper", "fp16")])
def test_t5_gets_no_fp16_unasked(monkeypatch, kind, wanted):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *arguments: False)
    model = torch.nn.Module()
    model.config = SimpleNamespace(model_type=kind)
    model.parameters = lambda: [SimpleNamespace(device=torch.device("cuda"))]
    assert precision.Precision(model, "auto").name == wanted
