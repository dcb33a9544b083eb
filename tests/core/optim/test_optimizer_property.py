"""Random frozen sets, groups, module orders and renames. Plain torch, never stopped, is the reference."""

import random

import pytest
import torch
from torch import nn

from frostline.core import Group, build_optimizer, freeze, load_checkpoint, save_checkpoint

from toy import assert_same

CLASSES = [cls for cls in vars(torch.optim).values() if isinstance(cls, type) and cls is not torch.optim.Optimizer]
OPTIONS = {"SGD": {"momentum": 0.9}, "RMSprop": {"momentum": 0.5, "centered": True}, "Adam": {"amsgrad": True}}
LAYERS = list("abcde")


def build(names, muon):
    # Equal shapes, so that state handed to the wrong tensor would load without complaint.
    return nn.ModuleDict({name: nn.Linear(3, 3, bias=not muon) for name in names})


def step(layers, optimizer, seed):
    """Gradients depend on a layer's identity and value, not on its name or place."""

    def closure():
        loss = 0.0
        for place, layer in enumerate(layers):
            for parameter in layer.parameters():
                target = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(seed + place))
                gradient = (place + 1) * (parameter.detach() - target)
                loss += float(gradient.square().sum())
                gradient = gradient.to_sparse() if isinstance(optimizer, torch.optim.SparseAdam) else gradient
                parameter.grad = gradient if parameter.requires_grad else None
        return loss

    optimizer.step(closure)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_moments_follow_names(tmp_path, cls, seed):
    rng, muon, joint = random.Random(seed), cls is torch.optim.Muon, cls is torch.optim.LBFGS
    options = OPTIONS.get(cls.__name__, {}) | ({"max_iter": 2} if joint else {})
    reference = build(LAYERS, muon)
    reference_layers = list(reference.values())
    groups = [{"params": layer.parameters()} for layer in reference_layers]
    plain = cls(reference.parameters() if joint else groups, lr=0.01, **options)

    saved_names = frozen_before = None
    for leg in range(3):
        names = [name if rng.random() < 0.5 else f"{name}{leg}" for name in LAYERS]
        model = build(rng.sample(names, len(names)), muon)
        layers = [model[name] for name in names]
        # LBFGS has one history for all tensors, which outlives a new order but not a new frozen set.
        frozen = frozen_before if joint and leg else rng.sample(range(5), rng.randint(0, 3))
        rates = {} if joint else {place: rng.choice([0.003, 0.02]) for place in rng.sample(range(5), 2)}
        freeze(model, [names[place] for place in frozen])
        optimizer = build_optimizer(model, cls, [Group(names[p], lr=lr) for p, lr in rates.items()], lr=0.01, **options)
        if leg:
            load_checkpoint(tmp_path, model, optimizer, rename=dict(zip(saved_names, names, strict=True)))
        else:
            for layer, twin in zip(layers, reference_layers, strict=True):
                layer.load_state_dict(twin.state_dict())
        for place, twin in enumerate(reference_layers):
            twin.requires_grad_(place not in frozen)
            plain.param_groups[0 if joint else place]["lr"] = rates.get(place, 0.01)
        for number in range(2):
            step(layers, optimizer, 10 * leg + number)
            step(reference_layers, plain, 10 * leg + number)

        for layer, twin in zip(layers, reference_layers, strict=True):
            for ours, theirs in zip(layer.parameters(), twin.parameters(), strict=True):
                if joint:  # its sums run over the tensors in another order
                    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
                else:
                    assert_same((ours, optimizer.state.get(ours, {})), (theirs, plain.state.get(theirs, {})))
        save_checkpoint(tmp_path, model, optimizer)
        saved_names, frozen_before = names, frozen
