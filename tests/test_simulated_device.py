"""The simulated device refuses and counts what a real one does. With a GPU, the first test checks that."""

import copy

import pytest
import torch
from torch import nn

from simulated_device import simulated


@pytest.mark.cuda
def test_it_refuses_and_casts_as_cuda_does():
    layer, inputs = nn.Linear(3, 3).to("cuda"), torch.ones(2, 3, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        layer(torch.ones(2, 3))
    with pytest.raises(TypeError, match="numpy"):
        inputs.numpy()
    with torch.autocast("cuda", torch.float16):
        product = layer(inputs)
        kinds = [product, product.softmax(-1), nn.functional.layer_norm(product, [3]), product.relu()]
    assert [tensor.dtype for tensor in kinds] == [torch.float16, torch.float32, torch.float32, torch.float16]
    on_host = torch.ones(3, requires_grad=True)
    (product * on_host.to("cuda")).cpu().sum().backward()
    assert layer.weight.grad.is_cuda and on_host.grad.is_cpu and copy.deepcopy(inputs).is_cuda
    assert torch.zeros_like(inputs, device="cpu").copy_(inputs).numpy().all()


@pytest.mark.parametrize(
    ("call", "launches", "syncs"),
    [
        (lambda values: (values + 1).view(-1)[1:].exp(), 2, 0),
        (lambda values: values.sum().item(), 1, 1),
        (lambda values: values.tolist(), 0, 1),
        (lambda values: values[[0, 1]], 1, 1),
        (lambda values: values[values > 0], 2, 1),
        (lambda values: torch.tensor([1], device=values.device), 1, 1),
        (lambda values: torch.ones(2).pin_memory().to(values.device, non_blocking=True), 1, 0),
    ],
)
def test_it_counts(call, launches, syncs):
    with simulated("cuda") as counts:
        values = torch.ones(2, 2, device="cuda")
        counts.reset()
        call(values)
    assert (counts.launches, counts.syncs) == (launches, syncs)


def test_mps_has_no_float64():
    with simulated("mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(1, device="mps").double()
