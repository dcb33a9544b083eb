import copy
import inspect
import pickle

import pytest
import torch
from torch import nn

from frostline.core import FitOptions, FreezeRule, FreezeSchedule, InputError, build_optimizer, fit, freeze

from toy import Net, Toy, changed, take_steps, weights


def test_a_frozen_conv_and_batchnorm_survive_training_and_validation():
    model = nn.Sequential(nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2)), nn.Conv1d(2, 1, 1))
    freeze(model, "0")
    before, optimizer = weights(model), build_optimizer(model, torch.optim.AdamW, weight_decay=0.1)
    for _ in range(2):
        model.train()(torch.randn(4, 2, 5) + 5).sum().backward()
        optimizer.step()
        model.eval()(torch.randn(4, 2, 5))
    assert changed(before, weights(model)) == {"1.weight", "1.bias"}


def test_the_loop_leaves_frozen_buffers_alone():
    task = Toy()
    freeze(task.model, "encoder", keep="encoder.-1")
    before = weights(task.model)
    fit(task, build_optimizer(task.model, torch.optim.AdamW), FitOptions(epochs=2))
    assert changed(before, weights(task.model)) == {n for n in before if not n.startswith(("encoder.0", "encoder.1"))}


def test_frozen_statistics_stay_while_the_norm_trains():
    model = Net()
    freeze(model, "encoder", keep="encoder.*.1.bias")
    before = weights(model)
    take_steps(model.train(), torch.optim.SGD(model.encoder.parameters(), lr=1))
    assert changed(before, weights(model)) == {f"encoder.{i}.1.bias" for i in range(3)}


@pytest.mark.parametrize("cls", [torch.optim.AdamW, torch.optim.SGD])
def test_a_leftover_gradient_moves_nothing(cls):
    model = Net()
    optimizer = cls(model.parameters(), lr=0.1, weight_decay=0.5)
    take_steps(model, optimizer)
    freeze(model, "decoder")
    before = weights(model.decoder)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()
    assert not changed(before, weights(model.decoder))


def test_lbfgs_history_moves_nothing_frozen():
    model = Net(noisy=False)
    optimizer = build_optimizer(model, torch.optim.LBFGS, lr=0.1, max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = model(torch.arange(8)).square().mean()
        loss.backward()
        return loss

    optimizer.step(closure)
    freeze(model, "encoder")
    before = weights(model)
    optimizer.step(closure)
    assert changed(before, weights(model)) == {name for name in before if not name.startswith("encoder")}


def test_modes_are_pinned_and_undo_restores_what_was_there():
    model = Net().eval()
    model.encoder[0][0].bias.requires_grad_(False)
    attributes = [set(vars(module)) for module in model.modules()]
    frozen = freeze(model, "encoder")
    model.train()
    assert model.decoder.training
    assert not any(module.training for module in model.encoder.modules())
    frozen.undo()
    frozen.undo()
    assert all(module.training for module in model.modules())
    assert [name for name, p in model.named_parameters() if not p.requires_grad] == ["encoder.0.0.bias"]
    assert [set(vars(module)) for module in model.modules()] == attributes


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_overlapping_freezes_undo_in_any_order(order):
    model = Net()
    calls = [freeze(model, "encoder"), freeze(model, "encoder.0")]
    calls[order[0]].undo()
    assert not model.train().encoder[0].training
    assert not model.encoder[0][0].weight.requires_grad
    calls[order[1]].undo()
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_copy_is_frozen_on_its_own():
    model = Net()
    frozen = freeze(model, "encoder")
    twin = copy.deepcopy(model)
    frozen.undo()
    model.eval()
    assert not twin.train().encoder.training
    assert not model.encoder[0].training


def test_a_tie_is_never_frozen_silently():
    from transformers import T5Config, T5ForConditionalGeneration

    model = T5ForConditionalGeneration(T5Config(vocab_size=9, d_model=4, d_kv=2, d_ff=4, num_layers=1, num_heads=2))
    with pytest.raises(InputError, match=r"lm_head.weight.*tied='freeze'.*tied='train'"):
        freeze(model, ["encoder"])
    with pytest.raises(InputError, match="tied must be"):
        freeze(model, ["encoder"], tied="yes")
    frozen = freeze(model, ["encoder"], tied="train")
    assert model.lm_head.weight.requires_grad
    assert not any(parameter.requires_grad for parameter in model.encoder.block.parameters())
    frozen.undo()
    assert "lm_head.weight" in freeze(model, ["encoder"], tied="freeze").names
    assert not model.lm_head.weight.requires_grad


def test_a_rule_does_not_overrule_keep_through_a_tie():
    with pytest.raises(InputError, match="is tied to"):
        FreezeSchedule(Net(), [FreezeRule("embed", tied="freeze")], keep="head")


def test_gradual_releases_from_the_top():
    stages = FreezeSchedule(Net(), [FreezeRule("encoder", until=6, gradual=True)])
    layers = [sorted({name.split(".")[1] for name in stages.at(step)}) for step in range(7)]
    assert layers == [["0", "1", "2"]] * 2 + [["0", "1"]] * 2 + [["0"]] * 2 + [[]]


def test_a_container_with_a_frozen_buffer_keeps_both_the_buffer_and_its_dropout():
    class Counting(Net):
        def forward(self, *inputs):
            modes.append((self.training, self.decoder.training, self.head.training))
            self.calls += self.training
            return super().forward(*inputs)

    task, modes = Toy(), []
    task.model = Counting()
    task.model.register_buffer("calls", torch.zeros(()))
    freeze(task.model, "**", keep="decoder")
    fit(task, build_optimizer(task.model, torch.optim.SGD), FitOptions(epochs=2))
    assert modes == ([(True, True, False)] * 7 + [(False, False, False)] * 3) * 2
    assert task.model.calls == 0


@pytest.mark.parametrize("keep", [[], ["encoder.layers.-1:"]])
@pytest.mark.parametrize("mixed", [False, True])
def test_torchs_transformer_trains_with_frozen_layers(keep, mixed):
    layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)
    model = nn.ModuleDict({"encoder": nn.TransformerEncoder(layer, 2)})
    inputs, padding = torch.randn(2, 3, 8), torch.tensor([[False] * 3, [False, False, True]])
    with torch.autocast("cpu", enabled=mixed):
        expected = model.encoder(inputs, src_key_padding_mask=padding)
        freeze(model, "encoder", keep=keep)
        torch.testing.assert_close(model.encoder(inputs, src_key_padding_mask=padding), expected)
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("device", ["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def test_a_frozen_rnn_passes_gradients_and_has_no_dropout(device):
    rnn, inputs = nn.LSTM(2, 2, 2, dropout=0.5).to(device), torch.randn(3, 2, device=device, requires_grad=True)
    freeze(rnn, "**")
    output = rnn(inputs)[0]
    output.sum().backward()
    with torch.no_grad():
        torch.testing.assert_close(output, rnn(inputs)[0])
    assert (inputs.grad.any(), rnn.training, rnn.dropout) == (True, False, 0.5)


def test_a_frozen_embedding_is_not_renormalised_in_place():
    table = nn.Embedding(3, 9, max_norm=0.1)
    before = weights(table)
    freeze(table, "**")
    assert table(torch.tensor(1)).norm() == pytest.approx(0.1, rel=1e-4)
    assert not changed(before, weights(table))


def test_a_guarded_module_keeps_the_signature_of_its_forward_also_in_a_copy():
    table = nn.Embedding(3, 9, max_norm=0.1)
    signature = inspect.signature(table.forward)
    freeze(table, "**")
    for module in (table, copy.deepcopy(table), pickle.loads(pickle.dumps(table))):
        module(torch.tensor(1))
        assert inspect.signature(module.forward) == signature
        assert module.weight[1].norm() > 0.2


def test_a_keep_outside_what_is_frozen_is_refused():
    model = Net()
    with pytest.raises(InputError, match="keep 'decoder'"):
        freeze(model, "encoder", keep="decoder")
    with pytest.raises(InputError, match="keep 'decoder'"):
        FreezeSchedule(model, [FreezeRule("encoder")], keep=["encoder.0", "decoder"])
    assert all(parameter.requires_grad for parameter in model.parameters())
