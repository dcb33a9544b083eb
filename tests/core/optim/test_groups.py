import copy

import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

from frostline.core import Group, InputError, build_optimizer, freeze

from toy import Net, assert_same, take_steps, weights


def options_by_name(model, optimizer):
    groups = {id(p): group for group in optimizer.param_groups for p in group["params"]}
    return {name: groups[id(p)] for name, p in model.named_parameters()}


def test_layered_rules_equal_groups_written_by_hand():
    model = Net(noisy=False)
    twin = copy.deepcopy(model)
    rules = [Group("encoder", lr=1e-5), Group("**.bias", weight_decay=0.0)]
    by_hand = [
        {"params": [p], "lr": 1e-5 if "encoder" in name else 1e-2, "weight_decay": 0.0 if "bias" in name else 0.3}
        for name, p in twin.named_parameters()
    ]
    take_steps(model, build_optimizer(model, torch.optim.AdamW, rules, lr=1e-2, weight_decay=0.3))
    take_steps(twin, torch.optim.AdamW(by_hand))
    assert_same(weights(model), weights(twin))


def test_groups_do_not_depend_on_what_is_frozen():
    def layout(model):
        return [
            len(g["params"]) for g in build_optimizer(model, torch.optim.SGD, [Group("encoder", lr=1)]).param_groups
        ]

    model = Net()
    before = layout(model)
    freeze(model, "encoder")
    assert layout(model) == before == [3, 12]


def test_layer_decay_and_scale():
    model = Net()
    rules = [
        Group("encoder", layer_decay=0.5),
        Group(["decoder", "encoder.2.1"], lr_scale=0.1),
        Group("decoder.bias", lr=3),
    ]
    found = options_by_name(model, build_optimizer(model, torch.optim.SGD, rules, lr=1.0))
    assert [found[f"encoder.{i}.0.weight"]["lr"] for i in range(3)] == [0.25, 0.5, 1.0]
    assert [found[name]["lr"] for name in ("encoder.2.1.bias", "decoder.weight", "decoder.bias")] == [0.1, 0.1, 3]


def test_a_tie_is_matched_under_any_alias():
    model = Net()
    assert (
        options_by_name(model, build_optimizer(model, torch.optim.SGD, [Group("head", lr=7)]))["embed.weight"]["lr"]
        == 7
    )


def test_config_lists_become_plain():
    optimizer = build_optimizer(Net(), torch.optim.Adam, betas=OmegaConf.create([0.8, 0.9]))
    assert optimizer.param_groups[0]["betas"] == (0.8, 0.9)
    assert type(optimizer.param_groups[0]["betas"]) is tuple


def test_adagrad_honours_a_groups_accumulator():
    model = Net()
    optimizer = build_optimizer(model, torch.optim.Adagrad, [Group("decoder", initial_accumulator_value=2.0)])
    assert [float(optimizer.state[p]["sum"].mean()) for p in (model.decoder.bias, model.embed.weight)] == [2, 0]


def test_muon_takes_frozen_vectors_only():
    model = Net(noisy=False)
    with pytest.raises(InputError, match=r"only matrices.*bias"):
        build_optimizer(model, torch.optim.Muon)
    freeze(model, "**.bias")
    assert len(build_optimizer(model, torch.optim.Muon).param_groups[0]["params"]) == len(list(model.parameters()))


@pytest.mark.parametrize(
    ("cls", "groups", "defaults", "message"),
    [
        (torch.optim.AdamW, [Group("encoder", momentum=0.9)], {}, "no option 'momentum'.*\n.*betas"),
        (torch.optim.AdamW, [], {"weight_decy": 0.1}, "Did you mean 'weight_decay'"),
        (torch.optim.AdamW, [Group("encoder", lr=-1.0)], {}, "group 'encoder'.*Invalid learning rate"),
        (torch.optim.SGD, [Group("encoder", lr=float("nan"))], {}, "finite"),
        (torch.optim.Adam, [Group("encoder", betas=[0.9])], {}, "refuses betas"),
        (torch.optim.Adam, [Group("encodr", lr=1)], {}, "Did you mean 'encoder'"),
        (torch.optim.Adam, [Group("**.running_mean", lr=1)], {}, "only buffers"),
        (torch.optim.LBFGS, [Group("encoder", lr=1)], {}, "one set of options"),
        (nn.Linear, [], {}, "optimizer class"),
    ],
)
def test_bad_options(cls, groups, defaults, message):
    with pytest.raises(InputError, match=message):
        build_optimizer(Net(), cls, groups, **defaults)
