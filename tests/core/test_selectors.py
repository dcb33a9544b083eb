import pytest
import torch
from torch import nn

from frostline.core import InputError, freeze


def stack():
    layers = nn.ModuleList(nn.ModuleDict({"norm": nn.LayerNorm(2), "fc": nn.Linear(2, 2)}) for _ in range(12))
    model = nn.ModuleDict({"encoder": nn.ModuleDict({"layers": layers}), "encoder_norm": nn.LayerNorm(2)})
    return model


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("1", [1]), ("0:4", [0, 1, 2, 3]), ("-2:", [10, 11]), (":-10", [0, 1]), ("-1", [11]), ("::5", [0, 5, 10])],
)
def test_numbered_children_follow_python(selector, expected):
    names = freeze(stack(), f"encoder.layers.{selector}").names
    assert sorted({int(name.split(".")[2]) for name in names}) == expected


@pytest.mark.parametrize(
    ("selector", "count"),
    [("encoder", 48), ("**.bias", 25), ("*.bias", 1), ("encoder.*.*.norm", 24), ("**.*norm", 26), ("**", 50)],
)
def test_wildcards_and_whole_segments(selector, count):
    assert len(freeze(stack(), [selector]).names) == count


def test_a_slice_counts_children_without_tensors():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2), nn.ReLU())
    assert freeze(model, "-2:").names == ("2.weight", "2.bias")


@pytest.mark.parametrize(
    ("selector", "advice"),
    [
        ("encodr", "Did you mean 'encoder'"),
        ("Encoder.layer.0", "Did you mean 'encoder.layers.0'"),
        ("layers.0", r"Did you mean '\*\*.layers.0'"),
        ("encoder.layers.12", "has: 0, 1, 2"),
        ("encoder.layers.5:5", "matches no tensor"),
        ("encoder..fc", "empty segment"),
        (3, "is text"),
    ],
)
def test_a_selector_that_matches_nothing_is_an_error(selector, advice):
    model = stack()
    with pytest.raises(InputError, match=advice):
        freeze(model, ["encoder_norm", selector])
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_declared_part_comes_before_a_submodule():
    model = stack()
    model.parts = {"encoder": "encoder.layers.0"}
    assert freeze(model, "encoder.fc").names == ("encoder.layers.0.fc.weight", "encoder.layers.0.fc.bias")


def test_wrappers_are_invisible_at_any_depth():
    model = stack()
    model["encoder"] = torch.compile(model["encoder"])
    assert freeze(nn.DataParallel(model), "encoder.layers.0.fc.bias").names == ("encoder.layers.0.fc.bias",)
