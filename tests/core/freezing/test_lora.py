"""LoRA in the library: against plain torch here, and against peft with the recipes."""

import copy

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from frostline.core import (
    InputError,
    RunningAverage,
    add_lora,
    build_optimizer,
    freeze,
    load_checkpoint,
    load_weights,
    merge,
    save_checkpoint,
)

from toy import Net, assert_same, changed, take_steps, weights

TOKENS = torch.arange(8)


def adapted(rank=2, steps=3, seed=1):
    torch.manual_seed(0)
    model = Net(noisy=False)
    torch.manual_seed(seed)
    adapters = add_lora(model, ["encoder.*.0", "decoder"], rank=rank, alpha=3)
    optimizer = build_optimizer(model, torch.optim.AdamW, lr=0.05)
    take_steps(model, optimizer, steps)
    return model, adapters, optimizer


def as_plain(source):
    load_weights(plain := Net(noisy=False), source)
    return plain


def test_only_adapters_train_and_merging_keeps_the_function():
    start = weights(adapted(steps=0)[0])
    model, adapters, _ = adapted()
    assert changed(start, weights(model)) == {f"{path}.lora_{side}" for path in adapters.layers for side in "AB"}
    wanted = model.decoder.weight + 1.5 * model.decoder.lora_B @ model.decoder.lora_A
    logits, twin = model(TOKENS), copy.deepcopy(model)
    adapters.merge()
    torch.testing.assert_close(model.decoder.weight, wanted)
    torch.testing.assert_close(model(TOKENS), logits)
    assert_same(twin(TOKENS), logits)
    assert weights(model).keys() == weights(Net(noisy=False)).keys()
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize(
    ("selector", "message"),
    [("embed", "no linear layer"), ("head", "tied to embed.weight"), ("decodr", "Did you mean")],
)
def test_what_cannot_be_adapted_is_refused_and_changes_nothing(selector, message):
    with pytest.raises(InputError, match=message):
        add_lora(model := Net(), ["decoder", selector])
    assert not hasattr(model.decoder, "lora_A")


def test_torchs_fused_transformer_layer_does_not_pass_an_adapter_by():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    adapters = add_lora(layer, "**")
    assert adapters.layers == ("linear1", "linear2")
    nn.init.normal_(layer.linear1.lora_B)
    with torch.no_grad():
        found = layer.eval()(given := torch.randn(2, 3, 4))
        adapters.merge()
        torch.testing.assert_close(found, layer(given))


def test_a_checkpoint_moves_between_adapters_other_ranks_and_none(tmp_path):
    model, _, optimizer = adapted()
    save_checkpoint(tmp_path / "lora", model, optimizer)
    save_checkpoint(tmp_path / "plain", as_plain(tmp_path / "lora"))
    for source, rank, kept in [("lora", 2, 8), ("lora", 3, 0), ("plain", 2, 0)]:
        other, _, own = adapted(rank, seed=2)
        assert len(load_checkpoint(tmp_path / source, other, own).kept) == kept
        torch.testing.assert_close(other(TOKENS), model(TOKENS))


@pytest.mark.parametrize("out", ["mean", "mean.safetensors"])
def test_a_merge_is_the_mean_of_the_updates(tmp_path, out):
    models = [adapted(2)[0], adapted(3, seed=2)[0], Net(noisy=False)]
    inputs = [save_checkpoint(tmp_path / str(number), model) for number, model in enumerate(models)]
    each = [weights(as_plain(source)) for source in inputs]
    wanted = {name: (each[0][name] + 2 * each[1][name] + each[2][name]) / 4 for name in each[0]}
    torch.testing.assert_close(weights(as_plain(merge(inputs, tmp_path / out, [1, 2, 1]))), wanted)


def test_a_running_average_holds_only_the_adapters(tmp_path):
    model, adapters, optimizer = adapted()
    average, history = RunningAverage(model), []
    for _ in range(3):
        take_steps(model, optimizer, 1)
        average.update()
        history.append(weights(model))
    stored = load_file(save_checkpoint(tmp_path / "saved", model, average=average) / "average.safetensors")
    names = [f"{path}.lora_{side}" for path in adapters.layers for side in "AB"]
    means = {name: torch.stack([step[name] for step in history]).double().mean(0) for name in names}
    torch.testing.assert_close(stored, means)


def test_adapters_merge_under_another_freeze():
    model, adapters, _ = adapted()
    freeze(model, "encoder")
    logits = model(TOKENS)
    adapters.merge()
    torch.testing.assert_close(model.eval()(TOKENS), logits)
    assert not any(parameter.requires_grad for parameter in model.encoder.parameters())
